package sched

import (
	"iter"
	"testing"
)

func TestAReaderThatStallsIsBroughtUpToDate(t *testing.T) {
	board := NewBoard[int]()
	board.Post("gone", new(0))
	board.Open()
	next, stop := iter.Pull2(board.Follow(t.Context()))
	defer stop()
	if first, _, _ := next(); first.Key != "gone" || first.Missed {
		t.Fatalf("got %+v", first)
	}
	board.Post("gone", nil)
	for i := range 5000 {
		board.Post("kept", &i)
	}
	gone, _, _ := next()
	kept, _, _ := next()
	if gone != (Update[int]{"gone", nil, true}) || !kept.Missed || *kept.Value != 4999 {
		t.Errorf("got %+v and %+v", gone, kept)
	}
}
