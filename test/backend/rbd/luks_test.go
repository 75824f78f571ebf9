//go:build backends && ceph

package rbd_test

import (
	"path/filepath"
	"testing"

	"github.com/berth-volumes/berth/test/internal/encrypted"
	"github.com/berth-volumes/berth/test/internal/testenv"
)

// underLUKS runs in the guest.
func underLUKS(t *testing.T) {
	encrypted.LoadModules(t)
	c := sharedCluster(t)
	open := func(name string) encrypted.Node {
		return encrypted.Node{T: t, Manager: openRoot(t, encrypted.Configure(managerConfig(c.Ceph, filepath.Join(testenv.Dir(t), name), config(c.Ceph)))).Manager}
	}
	a := open("a")
	a.Exercise("sealed", 32*mib, false)
	a.TakeOver("sealed", open("b"))
}
