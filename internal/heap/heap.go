// Package heap gives container/heap a type parameter.
package heap

import "container/heap"

// Item says which of two comes first.
type Item[T any] interface{ Before(T) bool }

// Of is a heap, whose first item is at index 0. Nil is an empty one.
type Of[T Item[T]] []T

// Push adds an item.
func (h *Of[T]) Push(item T) {
	*h = append(*h, item)
	h.Fix(len(*h) - 1)
}

// Pop removes the first item.
func (h *Of[T]) Pop() T {
	items, last := *h, len(*h)-1
	first := items[0]
	items[0] = items[last]
	clear(items[last:])
	if *h = items[:last]; last > 0 {
		h.Fix(0)
	}
	return first
}

// Fix must follow a change to the item at index i.
func (h *Of[T]) Fix(i int) { heap.Fix((*sorting[T])(h), i) }

// Init must follow any other change to the slice.
func (h *Of[T]) Init() { heap.Init((*sorting[T])(h)) }

// sorting has the part of heap.Interface that Fix and Init use.
type sorting[T Item[T]] []T

func (s *sorting[T]) Len() int           { return len(*s) }
func (s *sorting[T]) Less(i, j int) bool { return (*s)[i].Before((*s)[j]) }
func (s *sorting[T]) Swap(i, j int)      { (*s)[i], (*s)[j] = (*s)[j], (*s)[i] }
func (*sorting[T]) Push(any)             {}
func (*sorting[T]) Pop() any             { return nil }
