package openstack

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"os/user"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"gopkg.in/yaml.v2"
)

// cloudsFile is clouds.yaml, secure.yaml or clouds-public.yaml.
type cloudsFile struct {
	Clouds   map[string]entry
	Profiles map[string]entry `yaml:"public-clouds"`
}

// readEntry returns a cloud's entry, over its profile and under its secure.yaml.
// A secret takes the place of that file. An empty path starts the usual search,
// and an empty name picks the file's only entry.
func readEntry(path, name string, secret *entry) (entry, error) {
	dirs := searchPath()
	secureDirs := []string{filepath.Dir(path)}
	if path == "" {
		if path = cmp.Or(os.Getenv("OS_CLIENT_CONFIG_FILE"), find("clouds", dirs)); path == "" {
			return entry{}, fmt.Errorf("there is no clouds.yaml in %s: set cloudsFile", strings.Join(dirs, ", "))
		}
		secureDirs = slices.Concat(dirs, []string{filepath.Dir(path)})
	}
	file, err := readCloudsFile(path)
	if err != nil {
		return entry{}, err
	}
	names := slices.Sorted(maps.Keys(file.Clouds))
	if name == "" && len(names) == 1 {
		name = names[0]
	}
	own, listed := file.Clouds[name]
	if secret == nil {
		secure, err := readCloudsFile(cmp.Or(os.Getenv("OS_CLIENT_SECURE_FILE"), find("secure", secureDirs)))
		if err != nil {
			return entry{}, err
		}
		hidden, ok := secure.Clouds[name]
		secret, listed = &hidden, listed || ok
	}
	if !listed {
		return entry{}, fmt.Errorf("cloud %q not found in %s, which has %q: set cloud to one of its entries", name, path, names)
	}
	if profile := own.settings["profile"]; profile != "" {
		public, err := readCloudsFile(find("clouds-public", append(dirs, filepath.Dir(path))))
		if err != nil {
			return entry{}, err
		}
		own = merge(public.Profiles[profile], own)
	}
	return merge(own, *secret), nil
}

// searchPath lists the folders that openstacksdk looks in.
func searchPath() []string {
	dirs := []string{"."}
	for _, config := range []string{os.Getenv("XDG_CONFIG_HOME"), expandHome("~/.config"), "/etc", "/etc/xdg"} {
		if filepath.IsAbs(config) {
			dirs = append(dirs, filepath.Join(config, "openstack"))
		}
	}
	return dirs
}

// expandHome replaces a leading ~, also in a systemd service, which has no HOME.
func expandHome(path string) string {
	rest, ok := strings.CutPrefix(path, "~/")
	if !ok {
		return path
	}
	if home := os.Getenv("HOME"); home != "" {
		return filepath.Join(home, rest)
	}
	if account, err := user.Current(); err == nil {
		return filepath.Join(account.HomeDir, rest)
	}
	return path
}

// find returns the first file with the given base name that can be read, or "".
func find(name string, dirs []string) string {
	for _, dir := range dirs {
		for _, suffix := range []string{".yaml", ".yml", ".json"} {
			if file, err := os.Open(filepath.Join(dir, name+suffix)); err == nil {
				_ = file.Close()
				return file.Name()
			}
		}
	}
	return ""
}

var yamlLine = regexp.MustCompile(`line \d+`)

// readCloudsFile takes an empty path for an empty file. It reads YAML 1.1 and
// lets a key repeat, as openstacksdk and Gophercloud do.
func readCloudsFile(path string) (file cloudsFile, _ error) {
	if path == "" {
		return file, nil
	}
	data, err := os.ReadFile(path)
	if err != nil {
		return file, err
	}
	if err := yaml.Unmarshal(data, &file); err != nil {
		// The error's own text quotes the file, and so may hold a password.
		if line := yamlLine.FindString(err.Error()); line != "" {
			path += ", " + line + ","
		}
		return file, fmt.Errorf("%s is malformed: check that it holds only YAML, indented with plain spaces and saved as UTF-8", path)
	}
	return file, nil
}
