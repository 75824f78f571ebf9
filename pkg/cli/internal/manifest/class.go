package manifest

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
)

// credentialOption matches the mount options whose values are not printed.
var credentialOption = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`(?i)^[^=]*(pass|pwd|secret|key|token|cred|auth)[^=]*=`)
})

// volumeTemplates takes out the templates that the csi plugin fills in itself.
var volumeTemplates = strings.NewReplacer("${pv.name}", "", "${pvc.name}", "")

// config is the part of the configuration file that StorageClasses become.
type config struct {
	Plugins      map[string]pluginConfig `yaml:"plugins,omitempty"`
	Classes      map[string]classConfig  `yaml:"classes"`
	DefaultClass string                  `yaml:"defaultClass,omitempty"`
}

type pluginConfig struct {
	Type     string   `yaml:"type"`
	Monitors []string `yaml:"monitors,flow,omitempty"`
	User     string   `yaml:"user,omitempty"`
	Secret   string   `yaml:"secret,omitempty"`
	Attach   string   `yaml:"attach,omitempty"`
	Endpoint string   `yaml:"endpoint,omitempty"`
}

type classConfig struct {
	Plugin       string            `yaml:"plugin"`
	FS           string            `yaml:"fs,omitempty"`
	Access       volume.AccessMode `yaml:"access,omitempty"`
	MountOptions []string          `yaml:"mountOptions,flow,omitempty"`
	MkfsOptions  []string          `yaml:"mkfsOptions,flow,omitempty"`
	Parameters   map[string]string `yaml:"parameters,omitempty"`
	Secrets      classSecrets      `yaml:"secrets,omitempty"`
	Reclaim      string            `yaml:"reclaim,omitempty"`

	filesystem filesystem
}

type classSecrets struct {
	Provision string `yaml:"provision,omitempty"`
	Stage     string `yaml:"stage,omitempty"`
	Expand    string `yaml:"expand,omitempty"`
}

func (im *importer) convertClasses(classes []storageClass) ([]Item, string, error) {
	c := config{Plugins: map[string]pluginConfig{}, Classes: map[string]classConfig{}}
	var items []Item
	newest := defaultClass(classes)
	for _, class := range classes {
		item := Item{Kind: kindClass, Name: class.Metadata.Name}
		if err := im.convertClass(class, &c, &item); err != nil {
			item.Warnings = nil
			item.fail(err)
		} else if item.Name == newest {
			c.DefaultClass = newest
		} else if class.isDefault() && newest != "" {
			item.warn("it is not the default class: of several, Kubernetes takes the newest, which is %s", newest)
		}
		items = append(items, item)
	}
	if len(c.Classes) == 0 {
		return items, "", nil
	}
	var text strings.Builder
	encoder := yaml.NewEncoder(&text)
	encoder.SetIndent(2)
	err := errors.Join(encoder.Encode(c), encoder.Close())
	return items, text.String(), err
}

func (c storageClass) isDefault() bool {
	annotations := c.Metadata.Annotations
	return annotations["storageclass.kubernetes.io/is-default-class"] == "true" ||
		annotations["storageclass.beta.kubernetes.io/is-default-class"] == "true"
}

// created is zero for a class with no time, which so counts as the oldest.
func (c storageClass) created() (time.Time, error) {
	if c.Metadata.Created == "" {
		return time.Time{}, nil
	}
	when, err := time.Parse(time.RFC3339, c.Metadata.Created)
	if err != nil {
		return when, fmt.Errorf("its creationTimestamp %.40q, which decides among default classes, is not a time: write it like 2024-05-01T10:00:00Z", c.Metadata.Created)
	}
	return when, nil
}

// defaultClass names the newest of the default classes, and of equals the first
// by name. If that one cannot be converted, no other takes its place. A class
// whose time cannot be read may be the newest, so then there is no default.
func defaultClass(classes []storageClass) string {
	defaults := slices.DeleteFunc(slices.Clone(classes), func(c storageClass) bool { return !c.isDefault() })
	created := map[string]time.Time{}
	for _, c := range defaults {
		when, err := c.created()
		if err != nil {
			return ""
		}
		created[c.Metadata.Name] = when
	}
	if len(defaults) == 0 {
		return ""
	}
	return slices.MinFunc(defaults, func(a, b storageClass) int {
		return cmp.Or(created[b.Metadata.Name].Compare(created[a.Metadata.Name]), cmp.Compare(a.Metadata.Name, b.Metadata.Name))
	}).Metadata.Name
}

func (im *importer) convertClass(class storageClass, c *config, item *Item) error {
	if err := volume.CheckName("class", item.Name); err != nil {
		return err
	}
	if _, err := class.created(); err != nil && class.isDefault() {
		return err
	}
	converted := classConfig{Parameters: map[string]string{}, filesystem: filesystem{mountOptions: class.MountOptions}}
	for _, name := range slices.Sorted(maps.Keys(class.Parameters)) {
		if strings.EqualFold(name, "fsType") || name == "csi.storage.k8s.io/fstype" {
			converted.filesystem.fsType = class.Parameters[name]
		} else {
			converted.Parameters[name] = class.Parameters[name]
		}
	}
	driver, err := im.convertParameters(class.Provisioner, &converted, item)
	if err != nil {
		return err
	}
	if err := converted.readFilesystem(item); err != nil {
		return err
	}
	if len(class.AllowedTopologies) > 0 {
		item.warn("its allowedTopologies are not used: a volume is made for the node that asks for it")
	}
	if strings.EqualFold(class.ReclaimPolicy, "Retain") {
		converted.Reclaim = "retain"
	}

	if len(im.candidates(driver)) > 0 {
		plugin, err := im.pluginFor(driver)
		if err != nil {
			return err
		}
		converted.Plugin = plugin.Name
	} else {
		converted.Plugin = driver
		if _, suggested := c.Plugins[driver]; !suggested {
			c.Plugins[driver] = suggestPlugin(driver, converted, item)
		}
	}
	c.Classes[item.Name] = converted
	item.set(Converted, "to a class on plugin %s, for the configuration file", converted.Plugin)
	return nil
}

// convertParameters returns the driver that takes a provisioner's class, and
// puts the class's parameters in that driver's terms.
func (im *importer) convertParameters(provisioner string, class *classConfig, item *Item) (string, error) {
	switch {
	case provisioner == "kubernetes.io/rbd", provisioner == "ceph.com/rbd":
		return driverRBD, nil
	case provisioner == "kubernetes.io/cinder":
		return driverCinder, nil
	case provisioner == "" || strings.Contains(provisioner, "/"): // no CSI driver's name has a slash
		return "", unsupported("its provisioner is %q: only rbd, cinder and CSI drivers can be converted", provisioner)
	}
	driver, err := im.route(provisioner)
	switch driver {
	case provisioner:
		for _, name := range slices.Sorted(maps.Keys(class.Parameters)) {
			if strings.HasPrefix(name, "csi.storage.k8s.io/") && strings.Contains(volumeTemplates.Replace(class.Parameters[name]), "${") {
				item.warn("its parameter %s is a template that Kubernetes fills in: replace it with a fixed value", name)
			}
		}
	case driverRBD:
		err = cephCSIClass(class, im.clusters, item)
	case driverCinder:
		err = cinderCSIClass(class, item)
	}
	return driver, err
}

// readFilesystem fills in the keys that describe the class's filesystem.
func (c *classConfig) readFilesystem(item *Item) error {
	var options manager.Options
	readOnly, err := c.filesystem.read(&options)
	if err != nil {
		return err
	}
	c.FS, c.MkfsOptions = options.FS, options.MkfsOptions
	if readOnly {
		c.Access = volume.SingleNodeReaderOnly
	}
	for _, option := range options.MountOptions {
		if name := credentialOption().FindString(option); name != "" {
			option = name + "REDACTED"
			item.warn("the value of its mount option %s is not printed: fill it in", name)
		}
		c.MountOptions = append(c.MountOptions, option)
	}
	return nil
}

// suggestPlugin configures a plugin for a class that no plugin serves yet.
func suggestPlugin(driver string, class classConfig, item *Item) pluginConfig {
	switch driver {
	case driverRBD:
		lower := map[string]string{}
		for name, value := range class.Parameters {
			lower[strings.ToLower(name)] = value
		}
		plugin := pluginConfig{
			Type:     driverRBD,
			Monitors: strings.FieldsFunc(lower["monitors"], func(r rune) bool { return r == ',' || r == ' ' }),
			Secret:   class.Secrets.Provision, // a Secret of ceph-csi names its own user
		}
		if plugin.Secret == "" {
			plugin.User = cmp.Or(lower["adminid"], "admin")
			plugin.Secret = reference{Namespace: lower["adminsecretnamespace"], Name: lower["adminsecretname"]}.path()
		}
		if len(plugin.Monitors) == 0 {
			item.warn("no plugin of type rbd is configured: give the one suggested its monitors")
		}
		return plugin
	case driverCinder:
		item.warn("no plugin of type cinder is configured: give the one suggested its cloud, and attach: direct unless this node is an OpenStack server")
		return pluginConfig{Type: driverCinder, Attach: "nova"}
	}
	item.warn("no plugin serves the CSI driver %s: check the endpoint of the one suggested", driver)
	return pluginConfig{Type: "csi", Endpoint: "unix:///run/csi/" + driver + ".sock"}
}
