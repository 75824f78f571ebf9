package manifest

import (
	"cmp"
	"errors"
	"maps"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/berth-volumes/berth/pkg/volume"
)

const defaultClassAnnotation = "storageclass.kubernetes.io/is-default-class"

// credentialOption matches the mount options whose values are not printed.
var credentialOption = regexp.MustCompile(`(?i)^[^=]*(pass|pwd|secret|key|token|cred|auth)[^=]*=`)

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
	Endpoint string   `yaml:"endpoint,omitempty"`
}

type classConfig struct {
	Plugin       string            `yaml:"plugin"`
	FS           string            `yaml:"fs,omitempty"`
	Access       volume.AccessMode `yaml:"access,omitempty"`
	MountOptions []string          `yaml:"mountOptions,flow,omitempty"`
	Parameters   map[string]string `yaml:"parameters,omitempty"`
}

func (im *importer) convertClasses(classes []storageClass) ([]Item, string, error) {
	c := config{Plugins: map[string]pluginConfig{}, Classes: map[string]classConfig{}}
	var items []Item
	for _, class := range classes {
		item := Item{Kind: kindClass, Name: class.Metadata.Name}
		if err := im.convertClass(class, &c, &item); err != nil {
			item.fail(err)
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

func (im *importer) convertClass(class storageClass, c *config, item *Item) error {
	if err := volume.CheckName("class", item.Name); err != nil {
		return err
	}
	driver := class.Provisioner
	switch {
	case driver == "kubernetes.io/rbd", driver == "ceph.com/rbd":
		driver = driverRBD
	case driver == "kubernetes.io/cinder":
		driver = driverCinder
	case driver == "" || strings.Contains(driver, "/"): // no CSI driver's name has a slash
		return unsupported("its provisioner is %q: only rbd, cinder and CSI drivers can be converted", driver)
	}

	converted := classConfig{Parameters: map[string]string{}}
	for _, name := range slices.Sorted(maps.Keys(class.Parameters)) {
		switch value := class.Parameters[name]; {
		case strings.EqualFold(name, "fsType"), name == "csi.storage.k8s.io/fstype":
			converted.FS = value
		case strings.HasPrefix(name, "csi.storage.k8s.io/") && strings.Contains(volumeTemplates.Replace(value), "${"):
			item.warn("its parameter %s is a template that Kubernetes fills in: replace it with a fixed value", name)
			fallthrough
		default:
			converted.Parameters[name] = value
		}
	}
	options, readOnly := mountOptions(class.MountOptions)
	if readOnly {
		converted.Access = volume.SingleNodeReaderOnly
	}
	for _, option := range options {
		if name := credentialOption.FindString(option); name != "" {
			option = name + "REDACTED"
			item.warn("the value of its mount option %s is not printed: fill it in", name)
		}
		converted.MountOptions = append(converted.MountOptions, option)
	}
	if len(class.AllowedTopologies) > 0 {
		item.warn("its allowedTopologies are not used: a volume is made for the node that asks for it")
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
			c.Plugins[driver] = suggestPlugin(driver, class.Parameters, item)
		}
	}
	c.Classes[item.Name] = converted
	if class.Metadata.Annotations[defaultClassAnnotation] == "true" {
		c.DefaultClass = item.Name
	}
	item.set(Converted, "to a class on plugin %s, for the configuration file", converted.Plugin)
	return nil
}

// suggestPlugin configures a plugin for a class that no plugin serves yet.
func suggestPlugin(driver string, parameters map[string]string, item *Item) pluginConfig {
	switch driver {
	case driverRBD:
		lower := map[string]string{}
		for name, value := range parameters {
			lower[strings.ToLower(name)] = value
		}
		return pluginConfig{
			Type:     driverRBD,
			Monitors: strings.FieldsFunc(lower["monitors"], func(r rune) bool { return r == ',' || r == ' ' }),
			User:     cmp.Or(lower["adminid"], "admin"),
			Secret:   reference{Namespace: lower["adminsecretnamespace"], Name: lower["adminsecretname"]}.path(),
		}
	case driverCinder:
		item.warn("no plugin of type cinder is configured: give the one suggested its cloud")
		return pluginConfig{Type: driverCinder}
	}
	item.warn("no plugin serves the CSI driver %s: check the endpoint of the one suggested", driver)
	return pluginConfig{Type: "csi", Endpoint: "unix:///run/csi/" + driver + ".sock"}
}
