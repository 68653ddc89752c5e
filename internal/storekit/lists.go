package storekit

import "slices"

// Map returns what convert makes of each element.
func Map[In, Out any](list []In, convert func(In) Out) []Out {
	results := make([]Out, len(list))
	for i, element := range list {
		results[i] = convert(element)
	}
	return results
}

// Filter returns the elements for which keep is true, and leaves the list as it is.
func Filter[T any](list []T, keep func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(list), func(element T) bool { return !keep(element) })
}

// First returns the first element that matches, or nil.
func First[T any](list []*T, matches func(*T) bool) *T {
	for _, element := range list {
		if matches(element) {
			return element
		}
	}
	return nil
}

// GroupBy sorts elements into groups, each in the order of the list.
func GroupBy[T any, Key comparable](list []T, keyOf func(T) Key) map[Key][]T {
	groups := map[Key][]T{}
	for _, element := range list {
		key := keyOf(element)
		groups[key] = append(groups[key], element)
	}
	return groups
}

// Cached calls load only for a key that the cache lacks. It remembers no failure.
func Cached[Key comparable, Value any](cache map[Key]Value, key Key, load func() (Value, error)) (Value, error) {
	if value, known := cache[key]; known {
		return value, nil
	}
	value, err := load()
	if err == nil {
		cache[key] = value
	}
	return value, err
}
