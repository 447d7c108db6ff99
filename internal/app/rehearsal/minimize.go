package rehearsal

import "slices"

// minimize is the delta debugging of Zeller and Hildebrandt: it returns a part of a failing list that
// still fails, and does not once any one element is left out. failing is given the lists of one round
// at once, and returns the place of any that fails, or -1.
func minimize[T any](list []T, failing func(lists [][]T) (int, error)) ([]T, error) {
	for parts := 2; len(list) > 0; {
		parts = min(parts, len(list))
		// Leaving one part out keeps elements that lie far apart. With two parts, that tries each alone too.
		rests := make([][]T, parts)
		for i := range rests {
			rests[i] = slices.Concat(list[:i*len(list)/parts], list[(i+1)*len(list)/parts:])
		}
		switch i, err := failing(rests); {
		case err != nil:
			return list, err
		case i >= 0:
			list, parts = rests[i], max(parts-1, 2)
		case parts == len(list):
			return list, nil
		default:
			parts *= 2
		}
	}
	return list, nil
}
