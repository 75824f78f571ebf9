package manual_test

import (
	"testing"

	"github.com/berth-volumes/berth/test/internal/berthcmd"
	"github.com/berth-volumes/berth/test/internal/manual"
	"github.com/berth-volumes/berth/test/internal/testenv"
)

// configured returns a machine whose configuration file is one of a page's blocks.
func configured(t *testing.T, page, has string) *manual.Machine {
	t.Helper()
	t.Parallel()
	m := manual.NewMachine(t)
	m.Write("/etc/berth/config.yaml", manual.Find(t, page, "yaml", has).Text)
	return m
}

// Completion reads the whole file and asks no backend. It offers nothing from a file with a fault.
func TestTheFullConfigurationIsRead(t *testing.T) {
	m := configured(t, "docs/configuration.md", "defaultClass")
	berthcmd.WantText(t, m.Run(`berth __complete create db --plugin ""; berth __complete create db --class ""`), "ceph", "cloud", "nas", "fast")
}

func TestAPluginNamedForItsType(t *testing.T) {
	configured(t, "docs/configuration.md", "loop: {dir").Run("berth create db --size 16Mi; ls /srv/images/db.*.img")
}

func TestTheLoopPluginsConfiguration(t *testing.T) {
	configured(t, "docs/loop.md", "overcommit").Run("berth create db --size 16Mi; ls /srv/berth-images/db.*.img")
}

func TestTheAgentsListeners(t *testing.T) {
	testenv.RequireTools(t, "ip", "openssl")
	m := configured(t, "docs/agent.md", "tokenFile")
	m.Run(`
ip link set lo up; ip address replace 10.0.0.7/32 dev lo
sed -i /^berth:/d /etc/group; echo berth:x:4460: >>/etc/group
mkdir /etc/berth/tls; cd /etc/berth/tls
echo made-up-for-this-test >token
for name in agent clients; do
	openssl req -config /dev/null -x509 -newkey ed25519 -nodes -subj /CN=$name -addext subjectAltName=IP:10.0.0.7 -keyout $name.key -out $name.crt
done`)
	m.StartAgent()
	m.Run(`
cd /etc/berth/tls
curl -sSf --cacert agent.crt --cert clients.crt --key clients.key -H "Authorization: Bearer $(cat token)" https://10.0.0.7:7460/healthz
[ "$(stat -c %G /var/lib/berth/berth.sock)" = berth ]
[ -S /run/docker/plugins/berth.sock ]`)
}
