//go:build backends && ceph

package cinder_test

import (
	"testing"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/test/internal/encrypted"
)

// underLUKS runs in the guest.
func underLUKS(t *testing.T, p *project, server string) {
	encrypted.LoadModules(t)
	m := must(manager.Open(ctx(t), encrypted.Configure(p.newNode("a", server).managerConfig()))).get(t)
	defer m.Close()
	encrypted.Node{T: t, Manager: m}.Exercise("sealed", gib, false)
}
