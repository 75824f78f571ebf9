package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"

	"go.yaml.in/yaml/v3"

	"github.com/berth-volumes/berth/util/bytesize"
)

// workload is the contents of one file.
type workload struct {
	Command []string `yaml:"command"`
	// Volumes are by the name of the environment variable that gets the path.
	Volumes map[string]use `yaml:"volumes"`
}

// use asks for a named volume, which is made if it has a Size, or for a scratch one.
type use struct {
	Volume  string `yaml:"volume"`
	Size    size   `yaml:"size"`
	Scratch size   `yaml:"scratch"`
}

type size int64

func (s *size) UnmarshalText(text []byte) error {
	bytes, err := bytesize.Parse(string(text))
	*s = size(bytes)
	return err
}

var variable = regexp.MustCompile(`^[A-Za-z][A-Za-z0-9_]*$`)

func readWorkload(path string) (w workload, err error) {
	file, err := os.Open(path)
	if err != nil {
		return w, err
	}
	defer file.Close()
	decoder := yaml.NewDecoder(file)
	decoder.KnownFields(true)
	if err := decoder.Decode(&w); err != nil && !errors.Is(err, io.EOF) {
		return w, fmt.Errorf("%s must be plain YAML, with the keys command and volumes: %w", path, err)
	}
	var next *workload
	if err := decoder.Decode(&next); next != nil || err != nil && !errors.Is(err, io.EOF) {
		return w, fmt.Errorf("%s has a second document: give each workload its own file", path)
	}
	if len(w.Command) == 0 {
		return w, fmt.Errorf("%s has no command: add one, as in command: [sleep, 60]", path)
	}
	for name, u := range w.Volumes {
		if !variable.MatchString(name) {
			return w, fmt.Errorf("%s: %q cannot name a variable: use letters, digits and _", path, name)
		} else if (u.Volume == "") == (u.Scratch == 0) || u.Scratch != 0 && u.Size != 0 {
			return w, fmt.Errorf("%s: give %s either a volume, with or without a size, or scratch: SIZE", path, name)
		}
	}
	return w, nil
}
