package graph

// A queue yields its vertices in rising order of their keys. It is a binary heap, written out because
// container/heap allocates for each item.
type queue []queued

type queued struct {
	key    uint64
	vertex *Vertex
}

func (q *queue) push(key uint64, v *Vertex) {
	h := append(*q, queued{key, v})
	for i := len(h) - 1; i > 0 && h[(i-1)/2].key > h[i].key; i = (i - 1) / 2 {
		h[i], h[(i-1)/2] = h[(i-1)/2], h[i]
	}
	*q = h
}

func (q *queue) pop() *Vertex {
	h, last := *q, len(*q)-1
	first := h[0].vertex
	h[0], h = h[last], h[:last]
	for i, child := 0, 1; child < last; i, child = child, 2*child+1 {
		if child+1 < last && h[child+1].key < h[child].key {
			child++
		}
		if h[i].key <= h[child].key {
			break
		}
		h[i], h[child] = h[child], h[i]
	}
	*q = h
	return first
}
