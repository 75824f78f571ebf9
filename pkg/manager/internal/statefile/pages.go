package statefile

import (
	"bytes"
	"encoding/binary"
	"hash/fnv"
	"os"

	"golang.org/x/sys/unix"
)

// bbolt's layout. A page starts with its id, kind, number of elements and number
// of further pages. Its elements follow, and then their keys and values with no gaps.
const (
	headerSize, elementSize        = 16, 16
	branchPage, leafPage, freePage = 0x01, 0x02, 0x10
	bucketElement                  = 0x01
)

func u16(b []byte) uint64 { return uint64(binary.NativeEndian.Uint16(b)) }
func u32(b []byte) uint64 { return uint64(binary.NativeEndian.Uint32(b)) }
func u64(b []byte) uint64 { return binary.NativeEndian.Uint64(b) }

// walker reads bbolt's pages itself, because bbolt trusts every link and length
// in them. It enters no page twice and no free page, and goes on past damage.
type walker struct {
	data     []byte
	pageSize uint64
	reached  []bool
	last     []byte // the key visited last
	visit    func(key, value []byte)

	generation uint64
	damage     string // the first that was found
}

// walk visits the records that it can reach. The slices are valid only in visit.
func walk(file *os.File, visit func(key, value []byte)) (generation uint64, damage string, err error) {
	stat, err := file.Stat()
	if err != nil || stat.Size() == 0 {
		return 0, "is empty", err
	}
	data, err := unix.Mmap(int(file.Fd()), 0, int(stat.Size()), unix.PROT_READ, unix.MAP_SHARED)
	if err != nil {
		return 0, "", err
	}
	w := &walker{data: data, pageSize: uint64(os.Getpagesize()), visit: visit}
	w.try(w.file)
	return w.generation, w.damage, unix.Munmap(data)
}

const damagedPage = "has a damaged page"

func (w *walker) expect(ok bool, damage string) bool {
	if !ok && w.damage == "" {
		w.damage = damage
	}
	return ok
}

// try counts a read that is out of bounds, or of a bad sector, as damage.
func (w *walker) try(read func()) { w.expect(survives(read), damagedPage) }

// header returns the newer meta record. It checks both, as bbolt would drop the
// last commit in silence. Each lies within one sector, so a power cut cannot tear it.
func (w *walker) header() (newest []byte) {
	const pageSizeAt, commitAt, sumAt = 8, 48, 56
	for page := range uint64(2) {
		w.try(func() {
			meta, hash := w.data[page*w.pageSize+headerSize:], fnv.New64a()
			hash.Write(meta[:sumAt])
			if w.expect(hash.Sum64() == u64(meta[sumAt:]), "has a damaged header") && (newest == nil || u64(meta[commitAt:]) > u64(newest[commitAt:])) {
				newest, w.pageSize = meta, u32(meta[pageSizeAt:])
			}
		})
	}
	return newest
}

func (w *walker) file() {
	const rootAt, freeListAt, pagesAt = 16, 32, 40
	meta := w.header()
	pages, present := u64(meta[pagesAt:]), uint64(len(w.data))/w.pageSize
	w.expect(pages <= present, "is cut short")
	w.reached = make([]bool, min(pages, present))
	w.reached[0], w.reached[1] = true, true
	w.enter(u64(meta[freeListAt:]), w.freeList)
	w.enter(u64(meta[rootAt:]), w.root)
	for _, reached := range w.reached {
		w.expect(reached, damagedPage)
	}
}

func (w *walker) reach(id uint64) bool {
	first := w.expect(id < uint64(len(w.reached)) && !w.reached[id], damagedPage)
	if first {
		w.reached[id] = true
	}
	return first
}

// enter gives read a page together with its further pages.
func (w *walker) enter(id uint64, read func(page []byte)) {
	w.try(func() {
		if !w.reach(id) {
			return
		}
		page := w.data[id*w.pageSize:]
		w.expect(u64(page) == id, damagedPage)
		size := (u32(page[12:]) + 1) * w.pageSize
		read(page[:size:size])
		for more := range size/w.pageSize - 1 {
			w.reach(id + 1 + more)
		}
	})
}

func (w *walker) freeList(page []byte) {
	w.expect(u16(page[8:]) == freePage, damagedPage)
	count, ids := u16(page[10:]), page[headerSize:]
	if count == 0xffff {
		count, ids = u64(ids), ids[8:]
	}
	for i := range count {
		w.reach(u64(ids[8*i:]))
	}
}

// root reads the page that lists the one bucket, whose leaf is inline while it is small.
func (w *walker) root(page []byte) {
	w.expect(u16(page[8:]) == leafPage && u16(page[10:]) == 1, damagedPage)
	w.elements(page, bucketElement, func(name, value []byte, _ uint64) {
		w.expect(bytes.Equal(name, bucket), damagedPage)
		if w.generation = u64(value[8:]); u64(value) != 0 {
			w.enter(u64(value), func(page []byte) { w.node(page) })
		} else if inline := value[16:]; len(inline) > headerSize || u64(inline[8:]) != leafPage {
			w.node(inline)
		}
	})
}

// node visits the records under a branch or in a leaf, and returns its first key.
func (w *walker) node(page []byte) (first []byte) {
	w.elements(page, 0, func(key, value []byte, child uint64) {
		if first == nil {
			first = key
		}
		if u16(page[8:]) == branchPage {
			w.enter(child, func(page []byte) { w.expect(bytes.Equal(w.node(page), key), damagedPage) })
			return
		}
		w.expect(bytes.Compare(w.last, key) < 0, "has a damaged key")
		w.last = key
		w.visit(key, value)
	})
	w.expect(first != nil, damagedPage)
	return first
}

// elements calls each with a leaf's keys and values, or a branch's keys and children.
func (w *walker) elements(page []byte, flags uint64, each func(key, value []byte, child uint64)) {
	kind, count := u16(page[8:]), u16(page[10:])
	end := headerSize + count*elementSize
	for at := uint64(headerSize); at < min(headerSize+count*elementSize, uint64(len(page))); at += elementSize {
		e := page[at:]
		start, keySize, valueSize := at+u32(e), u32(e[4:]), uint64(0)
		if kind != branchPage {
			w.expect(kind == leafPage && u32(e) == flags, damagedPage)
			start, keySize, valueSize = at+u32(e[4:]), u32(e[8:]), u32(e[12:])
		}
		w.expect(start == end, damagedPage)
		if end = start + keySize + valueSize; w.expect(end <= uint64(len(page)), damagedPage) {
			each(page[start:start+keySize], page[start+keySize:end:end], u64(e[8:]))
		}
	}
}
