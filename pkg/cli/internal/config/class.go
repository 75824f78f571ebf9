package config

import (
	"strings"

	"github.com/berth-volumes/berth/pkg/internal/fileperm"
	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/util/bytesize"
)

// class is [manager.Class] as the file spells it.
type class struct {
	Plugin       string            `yaml:"plugin"`
	Size         size              `yaml:"size"`
	FS           string            `yaml:"fs"`
	Block        bool              `yaml:"block"`
	Access       access            `yaml:"access"`
	MountOptions []string          `yaml:"mountOptions"`
	MkfsOptions  []string          `yaml:"mkfsOptions"`
	Parameters   map[string]string `yaml:"parameters"`
	Secrets      volume.SecretRefs `yaml:"secrets"`
	SubPath      string            `yaml:"subPath"`
	Owner        *owner            `yaml:"owner"`
	Mode         *mode             `yaml:"mode"`
	Adopt        bool              `yaml:"adopt"`
}

func (c class) convert() manager.Class {
	if len(c.MkfsOptions) == 1 { // as on a command line: "-m 0"
		c.MkfsOptions = strings.Fields(c.MkfsOptions[0])
	}
	return manager.Class{Plugin: c.Plugin, Size: int64(c.Size), Options: manager.Options{
		Spec: volume.Spec{
			Block: c.Block, FS: c.FS, Access: volume.AccessMode(c.Access),
			MountOptions: c.MountOptions, MkfsOptions: c.MkfsOptions,
			Parameters: c.Parameters, Secrets: c.Secrets,
		},
		SubPath: c.SubPath, Owner: (*volume.Owner)(c.Owner), Mode: (*uint32)(c.Mode), Adopt: c.Adopt,
	}}
}

// These read their own text, where YAML would take a mode of 700 for decimal.
type (
	size   int64
	access volume.AccessMode
	owner  volume.Owner
	mode   uint32
)

func (s *size) UnmarshalText(text []byte) (err error) {
	*(*int64)(s), err = bytesize.Parse(string(text))
	return err
}

func (a *access) UnmarshalText(text []byte) (err error) {
	*(*volume.AccessMode)(a), err = volume.ParseAccessMode(string(text))
	return err
}

func (o *owner) UnmarshalText(text []byte) (err error) {
	o.UID, o.GID, err = fileperm.ParseOwner(string(text))
	return err
}

func (m *mode) UnmarshalText(text []byte) (err error) {
	*(*uint32)(m), err = fileperm.ParseMode(string(text))
	return err
}
