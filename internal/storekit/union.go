package storekit

import "slices"

// Union returns a list with those of more that it lacks at its end. It never writes to the list, which others may share.
func Union[T comparable](list []T, more ...T) []T {
	for _, element := range more {
		if !slices.Contains(list, element) {
			list = append(slices.Clip(list), element)
		}
	}
	return list
}
