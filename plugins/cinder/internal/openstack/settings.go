package openstack

import (
	"cmp"
	"maps"
	"strings"
)

// settings are one cloud's options, by the names that openstacksdk gives them.
// The set of names is open, and an option may stand in the "auth" section,
// beside it or in a variable, so they are kept flat. No value is empty.
type settings map[string]string

// expand fills in the placeholders of a URL.
func (s settings) expand(address string) string {
	for _, key := range []string{"region_name", "project_id", "project_name"} {
		if s[key] != "" {
			address = strings.ReplaceAll(address, "{"+key+"}", s[key])
		}
	}
	return address
}

// first returns the first item of a setting that may be a list.
func first(list string) string {
	item, _, _ := strings.Cut(list, ",")
	return strings.TrimSpace(item)
}

// text is a YAML scalar as it was written, so that the password 0123 stays one.
// A list of scalars is joined with commas, and anything else is empty: such
// options, like "networks", concern other services.
type text string

func (t *text) UnmarshalYAML(unmarshal func(any) error) error {
	var list []string
	if unmarshal((*string)(t)) != nil && unmarshal(&list) == nil {
		*t = text(strings.Join(list, ","))
	}
	return nil
}

// section is a mapping of options, as the user spelled them.
type section map[string]text

// olderNames maps the other names of options to the present ones.
var olderNames = map[string]string{
	"tenant_name":    "project_name",
	"tenant_id":      "project_id",
	"user_name":      "username",
	"auth_token":     "token",
	"auth_plugin":    "auth_type",
	"default_domain": "default_domain_id",
	"cloud":          "profile",
}

func (s section) settings() settings {
	set := settings{}
	for key, value := range s {
		if value != "" {
			set[strings.ReplaceAll(key, "-", "_")] = string(value)
		}
	}
	for key, value := range maps.Clone(set) {
		if name, ok := olderNames[key]; ok {
			set[name] = cmp.Or(set[name], value)
		} else if service, ok := strings.CutSuffix(key, "endpoint_type"); ok {
			set[service+"interface"] = value
		}
	}
	return set
}

// entry is one cloud of clouds.yaml, secure.yaml or clouds-public.yaml.
type entry struct {
	settings settings
	regions  []region
}

func (e *entry) UnmarshalYAML(unmarshal func(any) error) error {
	var top section
	var nested struct {
		Auth    section
		Regions []region
	}
	if err := cmp.Or(unmarshal(&top), unmarshal(&nested)); err != nil {
		return err
	}
	*e = merge(entry{top.settings(), nested.Regions}, entry{settings: nested.Auth.settings()})
	return nil
}

// region is an item of an entry's "regions": a name, alone or with values.
type region struct {
	Name   string
	Values entry
}

func (r *region) UnmarshalYAML(unmarshal func(any) error) error {
	if unmarshal(&r.Name) == nil {
		return nil
	}
	type fields region
	return unmarshal((*fields)(r))
}

// merge returns the entries as one. Later ones win.
func merge(entries ...entry) entry {
	merged := entry{settings: settings{}}
	for _, e := range entries {
		maps.Copy(merged.settings, e.settings)
		if len(e.regions) > 0 {
			merged.regions = e.regions
		}
	}
	return merged
}

// in returns the settings for a region. Without a name that is the entry's
// region_name, or else the first of its regions.
func (e entry) in(name string) settings {
	name = cmp.Or(name, first(e.settings["region_name"]))
	for _, r := range e.regions {
		if name = cmp.Or(name, r.Name); name == r.Name {
			e = merge(e, r.Values)
		}
	}
	return merge(e, entry{settings: section{"region_name": text(name)}.settings()}).settings
}
