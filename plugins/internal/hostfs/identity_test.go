package hostfs

import "testing"

func TestCouldBe(t *testing.T) {
	recorded := Identity{Filesystem: 1, Inode: 2, Generation: 3, Birth: 4}
	for found, want := range map[Identity]bool{
		{1, 2, 3, 4}: true,
		{9, 2, 3, 4}: true, // the disk has another number after a reboot
		{1, 9, 0, 0}: true, // the filesystem cannot tell
		{1, 2, 9, 4}: false,
		{1, 9, 3, 4}: false,
		{1, 2, 0, 9}: false,
	} {
		if got := recorded.CouldBe(found); got != want {
			t.Errorf("%v: got %v", found, got)
		}
	}
}

func FuzzParseIdentity(f *testing.F) {
	f.Add(Identity{1 << 63, 2, 3, 4}.String())
	f.Add("file:::")
	f.Fuzz(func(t *testing.T, text string) {
		if id, ok := ParseIdentity(text); ok {
			if again, ok := ParseIdentity(id.String()); !ok || again != id {
				t.Errorf("%v came back as %v", id, again)
			}
		}
	})
}
