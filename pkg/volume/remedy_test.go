package volume

import (
	"errors"
	"fmt"
	"slices"
	"testing"
)

func TestRemediesSurviveWrappingAndCanBeReworded(t *testing.T) {
	repair, other := Remedy{Action: DoRepair, Volume: "db"}, Remedy{Action: DoRepair, Volume: "db2"}
	err := fmt.Errorf("mount: %w", errors.Join(
		NoEffect(Errorf(ErrNeedsRepair, "bad superblock: %v", repair)),
		Errorf(ErrNeedsRepair, "bad inode: %v", other),
	))
	if got := Remedies(err); !slices.Equal(got, []Remedy{repair, other}) {
		t.Fatalf("remedies: %v", got)
	}
	if want := "mount: bad superblock: repair volume \"db\"\nbad inode: repair volume \"db2\""; err.Error() != want {
		t.Errorf("text: %q", err)
	}
	got := Reword(err.Error(), Remedies(err), func(r Remedy) string { return "fix " + r.Volume + "!" })
	if want := "mount: bad superblock: fix db!\nbad inode: fix db2!"; got != want {
		t.Errorf("reworded: %q", got)
	}
}
