package openstack

import (
	"cmp"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/gophercloud/gophercloud/v2"

	"github.com/berth-volumes/berth/pkg/volume"
)

// service is one of the cloud's APIs.
type service struct {
	name string
	// types are its names in the catalog, best first. They also start the keys
	// of its own settings, such as block_storage_endpoint_override.
	types []string
	// version follows the service's root in a URL.
	version      string
	microversion string
}

var (
	keystone = service{name: "Keystone"}
	// 3.54 brings the mode of an attachment, and 2.60 multiattach.
	cinder = service{"Cinder", []string{"volumev3", "block-storage", "block-store", "volume"}, "v3", "3.54"}
	nova   = service{"Nova", []string{"compute"}, "v2.1", "2.60"}
)

// of returns a setting that concerns one service only.
func (s settings) of(service service, key string) (value string) {
	for _, kind := range service.types {
		value = cmp.Or(value, s[strings.ReplaceAll(kind, "-", "_")+"_"+key])
	}
	return value
}

var versionInPath = regexp.MustCompile(`/v\d+(\.\d+)?/`)

// endpoint returns the service's URL, with its version and a final slash.
func (s *session) endpoint(of service) (_ string, err error) {
	address := s.settings.expand(cmp.Or(s.settings.of(of, "endpoint_override"), s.settings.of(of, "endpoint")))
	if address == "" {
		if address, err = s.fromCatalog(of); err != nil {
			return "", err
		}
	}
	address = strings.NewReplacer("%(project_id)s", s.project, "%(tenant_id)s", s.project, "{project_id}", s.project).Replace(address)
	parsed, err := url.Parse(gophercloud.NormalizeURL(address))
	if err != nil || parsed.Host == "" || parsed.Scheme != "http" && parsed.Scheme != "https" {
		return "", volume.Errorf(volume.ErrInvalid, "the endpoint of %s is not an http or https URL: set %s_endpoint_override to one", of.name, of.types[0])
	}
	isRoot := !versionInPath.MatchString(parsed.Path) && (s.project == "" || !strings.Contains(parsed.Path, s.project))
	switch {
	case isRoot && of.name == cinder.name: // Only newer releases do without the project.
		parsed = parsed.JoinPath(of.version, s.project)
	case isRoot:
		parsed = parsed.JoinPath(of.version)
	case of.name == cinder.name: // Older versions have the same root, and no microversions.
		parsed.Path = strings.NewReplacer("/v1/"+s.project, "/v3/"+s.project, "/v2/"+s.project, "/v3/"+s.project).Replace(parsed.Path)
	}
	return gophercloud.NormalizeURL(parsed.String()), nil
}

// fromCatalog returns the URL that Keystone lists. It never picks a region by chance.
func (s *session) fromCatalog(of service) (address string, _ error) {
	types, name := of.types, s.settings.of(of, "service_name")
	if kind := s.settings.of(of, "service_type"); kind != "" {
		types = []string{kind}
	}
	wanted := cmp.Or(s.settings.of(of, "region_name"), s.endpoints.Region)
	access := cmp.Or(strings.TrimSuffix(first(s.settings.of(of, "interface")), "URL"), string(s.endpoints.Availability))
	var all, matching []string
	for _, kind := range types {
		for _, entry := range s.catalog {
			for _, endpoint := range entry.Endpoints {
				if entry.Type != kind || name != "" && entry.Name != name || endpoint.Interface != access {
					continue
				}
				region := cmp.Or(endpoint.RegionID, endpoint.Region)
				all = append(all, region)
				if wanted == "" || wanted == region {
					address, matching = cmp.Or(address, endpoint.URL), append(matching, region)
				}
			}
		}
	}
	slices.Sort(all)
	regions := strings.Join(slices.Compact(all), ", ")
	switch {
	case len(all) == 0:
		return "", volume.Errorf(volume.ErrInvalid, "the cloud lists no %s endpoint for %s: check the interface, and that the credentials name a project", access, cmp.Or(name, of.name))
	case len(matching) == 0:
		return "", volume.Errorf(volume.ErrInvalid, "the cloud has no %s in region %q: set region to one of %s", of.name, wanted, regions)
	case len(slices.Compact(matching)) > 1:
		return "", volume.Errorf(volume.ErrInvalid, "the cloud has %s in several regions: set region to one of %s", of.name, regions)
	}
	return address, nil
}
