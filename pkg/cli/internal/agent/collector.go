package agent

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
)

// scrapeTimeout keeps a hung mount or backend from costing the whole scrape,
// which Prometheus gives up after ten seconds.
const scrapeTimeout = 5 * time.Second

var (
	volumesDesc = prometheus.NewDesc("berth_volumes", "Volumes, by state.", []string{"plugin", "state"}, nil)
	pluginDesc  = prometheus.NewDesc("berth_plugin_healthy", "1 if the plugin's backend answers this node.", []string{"plugin"}, nil)
	stateDesc   = prometheus.NewDesc("berth_state_healthy", "1 if the state file is in place and can be written.", nil, nil)
	catalogDesc = prometheus.NewDesc("berth_catalog_healthy", "0 if the cluster's catalog cannot be used.", nil, nil)

	sizeDesc    = volumeDesc("size_bytes", "The volume's size at its backend.")
	claimsDesc  = volumeDesc("claims", "The volume's claims on this node.")
	healthyDesc = volumeDesc("healthy", "1 if the volume's mount on this node answers and is well.")
	stalledDesc = volumeDesc("stalled", "1 if the volume has unfinished work that waits for a person.")
	ageDesc     = volumeDesc("snapshot_age_seconds", "The age of the volume's newest snapshot, or its own if it has a schedule and none yet.")
	bytesDescs  = usageDescs("bytes")
	inodesDescs = usageDescs("inodes")
)

func volumeDesc(name, help string) *prometheus.Desc {
	return prometheus.NewDesc("berth_volume_"+name, help, []string{"plugin", "volume"}, nil)
}

type usageDesc struct{ total, used, available *prometheus.Desc }

func usageDescs(unit string) usageDesc {
	return usageDesc{
		total:     volumeDesc("capacity_"+unit, "The "+unit+" that the mounted volume can hold."),
		used:      volumeDesc("used_"+unit, "The "+unit+" in use on the mounted volume."),
		available: volumeDesc("available_"+unit, "The "+unit+" left on the mounted volume."),
	}
}

// collector reads states and usage during a scrape, so that an agent which
// nobody scrapes does no work for them.
type collector struct{ manager *manager.Manager }

// Describe sends nothing, which registers the collector without running it.
func (collector) Describe(chan<- *prometheus.Desc) {}

func (c collector) Collect(out chan<- prometheus.Metric) {
	ctx, cancel := context.WithTimeout(context.Background(), scrapeTimeout)
	defer cancel()
	var group sync.WaitGroup
	defer group.Wait()

	group.Go(func() {
		listed, _ := c.manager.ListPlugins(ctx, manager.ListPluginsRequest{}) // no answer leaves the series out
		for _, plugin := range listed.Plugins {
			out <- gauge(pluginDesc, oneIf(plugin.Healthy), plugin.Name)
		}
	})
	group.Go(func() {
		if health, err := c.manager.Health(ctx, manager.HealthRequest{}); err == nil {
			out <- gauge(stateDesc, oneIf(health.StateError == ""))
			out <- gauge(catalogDesc, oneIf(health.CatalogError == ""))
		}
	})

	// This node's own volumes come first, as the catalog may use up all the time.
	listed, err := c.manager.List(ctx, manager.ListRequest{Local: true})
	for _, v := range listed.Volumes {
		if c.claims(v) > 0 {
			group.Go(func() { c.collectUsage(ctx, v, out) })
		}
	}
	if all, allErr := c.manager.List(ctx, manager.ListRequest{}); allErr == nil {
		listed = all
	} else if err != nil {
		out <- prometheus.NewInvalidMetric(volumesDesc, err)
	}
	states := map[[2]string]int64{}
	for _, v := range listed.Volumes {
		states[[2]string{v.Plugin, string(v.State)}]++
		out <- gauge(sizeDesc, v.Size, v.Plugin, v.Name)
		out <- gauge(claimsDesc, c.claims(v), v.Plugin, v.Name)
		out <- gauge(stalledDesc, oneIf(slices.ContainsFunc(v.Operations, func(op manager.Operation) bool { return op.Stalled })), v.Plugin, v.Name)
	}
	for labels, count := range states {
		out <- gauge(volumesDesc, count, labels[:]...)
	}
	c.collectSnapshotAges(ctx, listed.Volumes, out)
}

func (c collector) collectSnapshotAges(ctx context.Context, volumes []manager.Volume, out chan<- prometheus.Metric) {
	listed, err := c.manager.ListSnapshots(ctx, manager.ListSnapshotsRequest{})
	if err != nil {
		return // no answer leaves the series out
	}
	newest := map[string]time.Time{}
	for _, s := range listed.Snapshots {
		if s.State == manager.StateCreated && s.Created.After(newest[s.Volume]) {
			newest[s.Volume] = s.Created
		}
	}
	for _, v := range volumes {
		// A snapshot from before the volume is of an earlier one of its name.
		if at := newest[v.Name]; !at.IsZero() && !at.Before(v.Created) {
			out <- gauge(ageDesc, int64(time.Since(at).Seconds()), v.Plugin, v.Name)
		} else if v.SnapshotEvery > 0 {
			out <- gauge(ageDesc, int64(time.Since(v.Created).Seconds()), v.Plugin, v.Name)
		}
	}
}

// claims counts those on this node.
func (c collector) claims(v manager.Volume) (count int64) {
	for _, claim := range v.Claims {
		count += oneIf(claim.Node == c.manager.Node())
	}
	return count
}

func (c collector) collectUsage(ctx context.Context, v manager.Volume, out chan<- prometheus.Metric) {
	now, err := c.manager.Get(ctx, manager.GetRequest{Volume: v.Name, Stats: true, Local: true})
	if err != nil || now.State == manager.StatePending {
		out <- gauge(healthyDesc, 0, v.Plugin, v.Name)
		return
	}
	if now.Stats == nil {
		return // its plugin reports none
	}
	out <- gauge(healthyDesc, oneIf(now.Stats.Health == volume.Healthy), v.Plugin, v.Name)
	for descs, usage := range map[usageDesc]volume.Usage{bytesDescs: now.Stats.Bytes, inodesDescs: now.Stats.Inodes} {
		if usage.Total > 0 {
			out <- gauge(descs.total, usage.Total, v.Plugin, v.Name)
			out <- gauge(descs.used, usage.Used, v.Plugin, v.Name)
			out <- gauge(descs.available, usage.Available, v.Plugin, v.Name)
		}
	}
}

func gauge(desc *prometheus.Desc, value int64, labels ...string) prometheus.Metric {
	metric, err := prometheus.NewConstMetric(desc, prometheus.GaugeValue, float64(value), labels...)
	if err != nil {
		return prometheus.NewInvalidMetric(desc, err)
	}
	return metric
}

func oneIf(condition bool) int64 {
	if condition {
		return 1
	}
	return 0
}
