package sqlrows

import (
	"errors"
	"slices"
)

// pieceBytes is about how many bytes of rows are in hand at once. Nothing tells a row's size before it is read.
const pieceBytes = 16 << 20

var errPieceTooLarge = errors.New("the rows do not fit in memory together")

// Bytes is the size of a row's values.
func (n *Node) Bytes() (bytes int) {
	for _, value := range n.Values {
		bytes += len(value.text)
	}
	return bytes
}

// InPieces hands work a list, in pieces whose rows fit in memory. A single element is worked on whatever its size.
//
// work must give maxBytes to the Graph that it reads with, and do all of its reading first:
// when that fails for want of room, work is called again with the start of the same piece.
func InPieces[T any](list []T, work func(piece []T, maxBytes int) error) error {
	for length := len(list); len(list) > 0; {
		piece := list[:min(length, len(list))]
		maxBytes := pieceBytes
		if len(piece) == 1 {
			maxBytes = 0
		}
		err := work(piece, maxBytes)
		switch {
		case errors.Is(err, errPieceTooLarge):
			length = max(len(piece)/4, 1)
		case err != nil:
			return err
		default:
			list = list[len(piece):]
		}
	}
	return nil
}

// Bare returns the graph's node for a row that another graph has read. It has only the key, and so keeps none of the row in memory.
func (g *Graph) Bare(n *Node) *Node {
	if g.Node(n.Table, n.Key) == nil {
		g.Add(&Node{Table: n.Table, Key: slices.Clone(n.Key)})
	}
	return g.Node(n.Table, n.Key)
}
