package retention

// Wrapper stands in front of a Config, Store, Stage or Applier, and leaves its optional interfaces within reach.
type Wrapper interface{ Unwrap() any }

// As finds the optional interface T on a value, or on what it wraps.
func As[T any](value any) (T, bool) {
	for {
		found, ok := value.(T)
		wrapper, wraps := value.(Wrapper)
		if ok || !wraps {
			return found, ok
		}
		value = wrapper.Unwrap()
	}
}
