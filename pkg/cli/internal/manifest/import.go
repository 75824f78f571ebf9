package manifest

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/util/secretdir"
)

// parallel is how many volumes are imported at once, to share commits and to
// overlap the waits for a backend.
const parallel = 8

// Manager is a manager, or a client of one.
type Manager interface {
	Import(context.Context, manager.ImportRequest) (manager.Volume, error)
	List(context.Context, manager.ListRequest) (manager.ListResult, error)
	ListPlugins(context.Context, manager.ListPluginsRequest) (manager.ListPluginsResult, error)
}

// Options say where and how a [File] is imported.
type Options struct {
	Manager Manager
	// Secrets is the store that Manager resolves secrets from.
	Secrets secretdir.Dir
	// Plugin chooses among several plugins that have the same driver.
	Plugin string
	// These apply to each volume as in [manager.ImportRequest].
	DryRun, Own, FormatIfBlank bool
}

type importer struct {
	Options
	plugins []manager.Plugin
	// known holds Berth's volumes, whatever their monitors.
	known map[storage]manager.Volume
	// clusters is nil if a ConfigMap of ceph-csi could not be read.
	clusters cephClusters
	// unstored holds the secrets that a dry run would have stored, and refused
	// those that the file has but the store did not take.
	unstored map[string]map[string]string
	refused  map[string]bool
}

// Import stores the file's Secrets, imports its volumes and converts its
// StorageClasses. An object that fails stops no other: see [Report.Err].
func (f *File) Import(ctx context.Context, options Options) (Report, error) {
	im := importer{Options: options, unstored: map[string]map[string]string{}, refused: map[string]bool{}}
	if err := im.findPlugins(ctx); err != nil {
		return Report{}, err
	}
	known, err := im.Manager.List(ctx, manager.ListRequest{})
	if err != nil {
		return Report{}, err
	}

	im.known = map[storage]manager.Volume{}
	for _, v := range known.Volumes {
		im.known[storage{plugin: v.Plugin, handle: v.Handle}] = v
	}

	report := Report{Items: im.readCephConfigs(f.cephConfigs)}
	for _, secret := range f.secrets {
		report.Items = append(report.Items, im.importSecret(secret))
	}
	plans := im.plan(f)
	chooseNames(plans, known.Volumes)
	var group errgroup.Group
	group.SetLimit(parallel)
	for _, p := range plans {
		group.Go(func() error { im.importVolume(ctx, p); return nil })
	}
	_ = group.Wait() // each outcome is in its plan
	for _, p := range plans {
		report.Items = append(report.Items, p.item)
	}
	report.Items = append(report.Items, reportClaims(f.claims, plans)...)
	classes, config, err := im.convertClasses(f.classes)
	report.Items, report.Config = append(report.Items, classes...), config
	for _, other := range f.others {
		report.Items = append(report.Items, Item{Kind: other.Kind, Name: other.Metadata.Name, Result: Ignored, Detail: "not a kind that Berth reads"})
	}
	return report, err
}

func (im *importer) importVolume(ctx context.Context, p *plan) {
	if p.item.Result != "" {
		return
	}
	where := fmt.Sprintf("as %s: %s on plugin %s", p.request.Name, p.request.Handle, p.request.Plugin)
	checkable := true
	for _, ref := range p.secrets {
		if im.refused[ref] {
			p.item.set(Failed, "its Secret %s was not imported", ref)
			return
		}
		if _, unstored := im.unstored[ref]; unstored {
			checkable = false
		} else if _, err := im.Secrets.Get(ref); err != nil {
			p.item.warn("its Secret %s is neither in the file nor in the secret store", ref)
		}
	}
	if !checkable {
		p.item.Volume = p.request.Name
		p.item.set(WouldImport, "%s (the backend is not asked until the Secret is stored)", where)
		return
	}
	if _, err := im.Manager.Import(ctx, p.request); err != nil {
		p.item.fail(err)
		return
	}
	p.item.Volume = p.request.Name
	if p.known {
		p.item.set(Unchanged, "%s", where)
	} else {
		p.item.set(im.imported(), "%s", where)
	}
}

func (im *importer) imported() Result {
	if im.DryRun {
		return WouldImport
	}
	return Imported
}

func (im *importer) findPlugins(ctx context.Context) error {
	listed, err := im.Manager.ListPlugins(ctx, manager.ListPluginsRequest{})
	if err != nil {
		return err
	}
	im.plugins = listed.Plugins
	var names []string
	for _, plugin := range im.plugins {
		names = append(names, plugin.Name)
	}
	if im.Plugin != "" && !slices.Contains(names, im.Plugin) {
		return volume.Errorf(volume.ErrInvalid, "there is no plugin %q: use one of %s", im.Plugin, strings.Join(names, ", "))
	}
	return nil
}

// candidates returns the plugins with the given driver, or only the chosen one
// if it is among them.
func (im *importer) candidates(driver string) []manager.Plugin {
	var found []manager.Plugin
	for _, plugin := range im.plugins {
		if plugin.Driver == driver {
			if plugin.Name == im.Plugin {
				return []manager.Plugin{plugin}
			}
			found = append(found, plugin)
		}
	}
	return found
}

// pluginFor returns the one plugin with the given driver: "rbd", "cinder" or
// the name of a CSI driver.
func (im *importer) pluginFor(driver string) (manager.Plugin, error) {
	var names []string
	switch found := im.candidates(driver); {
	case len(found) == 1:
		return found[0], nil
	case len(found) > 1:
		for _, plugin := range found {
			names = append(names, plugin.Name)
		}
		return manager.Plugin{}, fmt.Errorf("plugins %s all serve %s: choose one with --plugin", strings.Join(names, ", "), driver)
	case driver == driverRBD || driver == driverCinder:
		return manager.Plugin{}, fmt.Errorf("no plugin of type %s is configured: add one under plugins in the configuration", driver)
	}
	if err := im.checkAllAnswer(driver); err != nil {
		return manager.Plugin{}, err
	}
	return manager.Plugin{}, fmt.Errorf("no plugin serves the CSI driver %s: run it, and add a plugin of type csi with its endpoint", driver)
}

// checkAllAnswer fails if a plugin cannot tell its driver, which may be the one wanted.
func (im *importer) checkAllAnswer(wanted string) error {
	for _, plugin := range im.plugins {
		if !plugin.Healthy && plugin.Driver == "" {
			return fmt.Errorf("no plugin serves the CSI driver %s, unless it is %s, which is unwell: %s", wanted, plugin.Name, plugin.Error)
		}
	}
	return nil
}
