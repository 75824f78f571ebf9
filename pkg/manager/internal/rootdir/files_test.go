package rootdir

import (
	"errors"
	"os"
	"testing"

	"github.com/berth-volumes/berth/pkg/manager/internal/record"
)

func TestReceiptTellsAbsentFromDamaged(t *testing.T) {
	dir := &Dir{Path: t.TempDir()}
	if got, err := dir.Receipt("id"); got != nil || err != nil {
		t.Fatalf("an absent receipt gave %+v, %v", got, err)
	}
	if err := dir.SetReceipt("id", record.Receipt{Volume: &record.Volume{Plugin: "loop"}}); err != nil {
		t.Fatal(err)
	}
	if got, err := dir.Receipt("id"); err != nil || got.Volume.Plugin != "loop" {
		t.Fatalf("got %+v, %v", got, err)
	}
	if err := os.Truncate(dir.join("receipts", "id"), 20); err != nil {
		t.Fatal(err)
	}
	if got, err := dir.Receipt("id"); got != nil || !errors.Is(err, record.ErrDamaged) {
		t.Fatalf("a damaged receipt gave %+v, %v", got, err)
	}
}
