package cinder

import (
	"cmp"
	"net/url"
	"time"

	"github.com/google/uuid"

	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/plugins/internal/cephdev"
)

// AttachMode says how volumes reach this node.
type AttachMode string

// The attach modes.
const (
	// AttachNova has Nova plug volumes into this node, which is an OpenStack server.
	AttachNova AttachMode = "nova"
	// AttachDirect has this node connect to Cinder's Ceph cluster by itself.
	AttachDirect AttachMode = "direct"
)

// Helper is the result of the rbd plugin's RunHelper, which direct mode needs
// on a node without the kernel's rbd module.
type Helper = cephdev.Helper

// Config is the argument of [New]. Only Attach is required.
type Config struct {
	// Name is the plugin's name. It defaults to "cinder".
	Name   string     `yaml:"-"`
	Attach AttachMode `yaml:"attach"`

	// Cloud names an entry of clouds.yaml. It defaults to $OS_CLOUD, and
	// without that the credentials are the other OS_* variables.
	Cloud string `yaml:"cloud"`
	// CloudsFile replaces the search for clouds.yaml.
	CloudsFile string `yaml:"cloudsFile"`
	// Secret names a secret whose keys are OS_* variables. They are used in
	// place of the environment's, and complete Cloud's entry.
	Secret string `yaml:"secret"`
	// Region and CACert, the path of a PEM file, override the credentials' own.
	Region string `yaml:"region"`
	CACert string `yaml:"caCert"`

	// ServerID is this node's id in Nova. Without it the config drive is asked,
	// and then the metadata service.
	ServerID string `yaml:"serverId"`
	// ConfigDrive is the drive's device, or a folder where it is mounted. By
	// default it is found by its label.
	ConfigDrive string `yaml:"configDrive"`
	// MetadataURL defaults to OpenStack's link-local address.
	MetadataURL string `yaml:"metadataUrl"`

	// CephSecret names the secret with the key of CephUser. AttachDirect needs it.
	CephSecret string `yaml:"cephSecret"`
	// CephUser and CephMonitors default to those that Cinder gives.
	CephUser     string   `yaml:"cephUser"`
	CephMonitors []string `yaml:"cephMonitors"`
	// CephMapper and Helper choose and serve the way to a block device, as the
	// rbd plugin's Mapper and Helper do.
	CephMapper string `yaml:"cephMapper"`
	Helper     Helper `yaml:"-"`

	// MaxVolumes limits the volumes attached to this node; 0 for no limit.
	MaxVolumes int `yaml:"maxVolumes"`
	// RequestTimeout limits one HTTP request. It defaults to a minute.
	RequestTimeout time.Duration `yaml:"requestTimeout"`
	// WaitTimeout limits one wait for the cloud to finish its work. It defaults
	// to ten minutes.
	WaitTimeout time.Duration `yaml:"waitTimeout"`
}

func (c Config) withDefaults() Config {
	c.Name = cmp.Or(c.Name, driver)
	c.MetadataURL = cmp.Or(c.MetadataURL, "http://169.254.169.254")
	c.RequestTimeout = cmp.Or(c.RequestTimeout, time.Minute)
	c.WaitTimeout = cmp.Or(c.WaitTimeout, 10*time.Minute)
	return c
}

func (c Config) check() error {
	metadata, err := url.Parse(c.MetadataURL)
	switch {
	case c.Attach != AttachNova && c.Attach != AttachDirect:
		return volume.Errorf(volume.ErrInvalid, "attach is %q: set it to nova on an OpenStack server, or to direct elsewhere", c.Attach)
	case c.Attach == AttachDirect && c.CephSecret == "":
		return volume.Errorf(volume.ErrInvalid, "attach: direct needs cephSecret, the secret with a Ceph key, as Cinder hands out none")
	case c.Attach == AttachDirect && c.ServerID != "":
		return volume.Errorf(volume.ErrInvalid, "serverId has no use with attach: direct: remove it, or set attach to nova")
	case c.ServerID != "" && uuid.Validate(c.ServerID) != nil:
		return volume.Errorf(volume.ErrInvalid, "serverId %q is not a UUID: give the server's id, not its name", c.ServerID)
	case err != nil || metadata.Host == "" || metadata.Scheme != "http" && metadata.Scheme != "https":
		return volume.Errorf(volume.ErrInvalid, "metadataUrl is not an http or https URL")
	case c.MaxVolumes < 0 || c.RequestTimeout < 0 || c.WaitTimeout < 0:
		return volume.Errorf(volume.ErrInvalid, "maxVolumes, requestTimeout and waitTimeout cannot be negative")
	}
	return nil
}
