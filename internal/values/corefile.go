package values

import (
	"path"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/loopguard/loopguard/internal/check"
	"github.com/loopguard/loopguard/internal/corefile"
	"github.com/loopguard/loopguard/internal/doctor/survey"
	"github.com/loopguard/loopguard/internal/finding"
)

// The chart's folders for its Corefile and its snapshot.
const chartFolder, snapshotFolder = "/etc/coredns", "/var/lib/loopguard"

// hostFolders are what the chart mounts for hostResolvers.
var hostFolders = []string{"/run/systemd/resolve", "/run/NetworkManager"}

// usualLine is what the chart's own Corefile has too, or does without at no cost. The chart has the same pattern, and a test compares them.
var usualLine = regexp.MustCompile(`^((dns://)?\.(:53)?|errors|health( :8080)?|lameduck \S+|ready( :8181)?|kubernetes \S+( in-addr\.arpa)?( ip6\.arpa)?|pods insecure|fallthrough in-addr\.arpa ip6\.arpa|ttl 30|prometheus (0\.0\.0\.0)?:9153|forward \. /etc/resolv\.conf|max_concurrent 1000|cache 30|disable (success|denial) \S+|loop|loopguard|reload|loadbalance)$`)

// IsUsualLine takes a line without its brace.
func IsUsualLine(line string) bool { return usualLine.MatchString(line) }

func zone(name string) string { return strings.TrimSuffix(strings.ToLower(name), ".") }

// isUsual judges the text as it is written, since an import or a variable is unusual whatever it stands for.
func isUsual(text string) bool {
	if strings.ContainsAny(text, "\"\ufeff") { // the chart compares plain lines, and would miss these in its own Corefile
		return false
	}
	usual := func(name string, args []string) bool {
		line := strings.TrimSuffix(strings.Join(append([]string{name}, args...), " "), " {")
		return line == "}" || usualLine.MatchString(line)
	}
	// A server block has the shape of a directive, with a line for each option.
	for _, block := range corefile.Split("", corefile.Lex("", []byte(text))) {
		unusual := func(line corefile.Option) bool { return line.Line == block.Line || !usual(line.Name, line.Args) }
		if !usual(block.Name, block.Args) || slices.ContainsFunc(block.Options, unusual) {
			return false
		}
	}
	return true
}

func (f fitter) blocks() []*check.Block {
	if stock := f.Behind.Value.Stock; stock != nil && stock.Corefile.Value != nil {
		return stock.Corefile.Value.Config.Blocks
	}
	return nil
}

func (f fitter) servedDomains() (domains []string) {
	for _, block := range f.blocks() {
		d := block.Find("kubernetes")
		if d == nil {
			continue
		}
		zones := d.Args
		if len(zones) == 0 {
			zones = block.Zones
		}
		for _, name := range zones {
			if name = zone(name); name != "" && !strings.HasSuffix(name, ".arpa") && !strings.ContainsAny(name, "/{") {
				domains = append(domains, name)
			}
		}
	}
	return domains
}

// corefile carries the Corefile over as it is, unless the chart's own serves the same.
func (f fitter) corefile(stock *survey.Workload) {
	file := stock.Corefile.Value
	if stock.KubeDNS.Value != nil || stock.KubeDNS.Err != nil {
		f.kubeDNS(stock.KubeDNS)
		return
	} else if file == nil {
		f.lacks("The Corefile of %s could not be read (%v): compare it with the chart's own, and set corefile if it has more.", stock.Name, stock.Corefile.Err)
		return
	}
	if isUsual(file.Text) {
		return
	}
	set(f.Document, "The Corefile in "+file.Name+", which has lines that the chart's own lacks.", "corefile", file.Text)
	f.mounts(stock, file)

	for _, problem := range file.Config.Findings {
		if problem.Severity == finding.Error {
			f.lacks("%s: %s", problem.Object, problem.Message)
		}
	}
	for _, name := range []string{"health", "ready"} {
		if !slices.ContainsFunc(f.blocks(), func(b *check.Block) bool { return b.Find(name) != nil }) {
			f.lacks("The Corefile has no %s line, which the chart's probes need: add it to a block.", name)
		}
	}
	for _, block := range f.blocks() {
		if block.Guard == nil && len(block.Forwards) > 0 {
			f.lacks("The block at %s has no loop or loopguard line, so it will not be guarded: add one.", block.Position)
		}
		for _, d := range block.Directives {
			if !check.IsStock(d.Name) && d.Name != "loopguard" {
				f.lacks("loopguard's image has no plugin %s (%s): remove it, or build an image with it.", d.Name, d.Position)
			}
		}
	}
}

// mounts refers to the present ConfigMaps and copies nothing from them, since the cluster may go on writing them.
func (f fitter) mounts(stock *survey.Workload, file *survey.Corefile) {
	var volumes []corev1.Volume
	var mounts []corev1.VolumeMount
	for _, mount := range stock.Container.VolumeMounts {
		index := slices.IndexFunc(stock.Pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == mount.Name })
		volume, folder := stock.Pod.Spec.Volumes[index], path.Clean(mount.MountPath)
		switch {
		case folder == chartFolder:
			f.besideCorefile(volume, file)
			continue
		case isOn(stock.Container.Env, corefile.HostResolversEnv) && slices.Contains(hostFolders, folder):
			continue
		case folder == snapshotFolder, folder == path.Join(chartFolder, "Corefile"), strings.HasSuffix(folder, "/secrets/kubernetes.io/serviceaccount"):
			continue
		}
		volume.Name = "stock-" + volume.Name // the chart has names of its own
		mount.Name = volume.Name
		if mounts = append(mounts, mount); !slices.ContainsFunc(volumes, func(v corev1.Volume) bool { return v.Name == volume.Name }) {
			volumes = append(volumes, volume)
		}
	}
	if len(mounts) > 0 {
		set(f.Document, "What else "+stock.Name+" mounts.", "extraVolumes", volumes)
		set(f.Document, "", "extraVolumeMounts", mounts)
	}
	if folder := path.Dir(file.Path); folder != chartFolder {
		f.lacks("The Corefile moves from %s to %s: make the paths of its imports absolute.", folder, chartFolder)
	}
}

func (f fitter) besideCorefile(volume corev1.Volume, file *survey.Corefile) {
	source := volume.ConfigMap
	if source == nil {
		f.lacks("The volume %s at %s is not a plain ConfigMap: name its other files in configSources.", volume.Name, chartFolder)
		return
	}
	items := slices.Clone(source.Items)
	if len(items) == 0 {
		for _, key := range file.Keys[source.Name] {
			items = append(items, corev1.KeyToPath{Key: key, Path: key})
		}
	}
	items = slices.DeleteFunc(items, func(item corev1.KeyToPath) bool { return path.Clean(item.Path) == path.Base(file.Path) })
	if len(items) > 0 {
		projection := &corev1.ConfigMapProjection{LocalObjectReference: source.LocalObjectReference, Items: items, Optional: new(true)}
		set(f.Document, "The files beside the Corefile. Keep their ConfigMap: without it, the pods start but lack these.", "configSources", []corev1.VolumeProjection{{ConfigMap: projection}})
	}
}
