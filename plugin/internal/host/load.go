package host

import (
	"bytes"
	"errors"
	"slices"
	"sync"

	"github.com/coredns/caddy"
	"github.com/coredns/caddy/caddyfile"
)

// ErrNotRunning means that the controller belongs to a validation run or a test, not to a server.
var ErrNotRunning = errors.New("no running instance")

// Owner is the plugin's side of a Load.
type Owner interface {
	// Wire is called once every forward has been set up.
	Wire() error
	// Listening is called once the listeners are bound.
	Listening()
	// Stop is called when no query can come any more: after lameduck, after a reload, or if the load has failed.
	Stop()
}

// Load is one load of the Corefile. A controller only shows a plugin its own directive, so this has the whole.
type Load struct {
	File   string
	Blocks []caddyfile.ServerBlock
	Owner  Owner

	instance   *caddy.Instance
	controller caddy.Controller
	hidden     map[int][]caddyfile.Token // see StepInIfNeeded
	steppedIn  bool
}

type loadKey struct{}

// caddy's callbacks carry no state from one load to the next, so the hand-over is kept here.
var process struct {
	sync.Mutex
	loading   *Load // set up, but not yet listening
	replacing *Load // the running one, during a reload
}

var registerOnce = sync.OnceFunc(func() {
	caddy.RegisterParsingCallback(serverType, "forward", afterForward)
	caddy.RegisterParsingCallback(serverType, placeholder, afterForward)
})

// LoadOf returns the Load that c belongs to. At the first call for a load, it calls
// newOwner with the Owner of the load that is being replaced, which is nil at the first start.
func LoadOf(c *caddy.Controller, newOwner func(load *Load, previous Owner) Owner) (*Load, error) {
	if load, ok := c.Get(loadKey{}).(*Load); ok {
		return load, nil
	}
	load := &Load{controller: *c, hidden: map[int][]caddyfile.Token{}}
	if err := load.read(); err != nil {
		c.Set(loadKey{}, nil)
		return nil, err
	}
	registerOnce()
	// SIGUSR1 removes every event hook, so once is not enough for this one.
	if !slices.Contains(caddy.ListPlugins()["event_hooks"], pluginName) {
		caddy.RegisterEventHook(pluginName, onEvent)
	}
	endLoading(false)

	var previous Owner
	if old := swap(&process.replacing, nil); old != nil {
		previous = old.Owner
	}
	load.Owner = newOwner(load, previous)
	swap(&process.loading, load)

	c.OnRestart(func() error { swap(&process.replacing, load); return nil })
	// OnShutdown also runs before lameduck, and OnRestartFailed also when the new servers have taken over but a plugin of the
	// old ones fails to stop. Only caddy's list of instances tells who serves: TestLifeCycle.
	c.OnShutdown(func() error { load.stopIfReplaced(); return nil })
	c.OnRestartFailed(func() error { endLoading(load.stopIfReplaced()); return nil })
	return load, nil
}

// Block returns the server block at an index of Blocks.
func (l *Load) Block(index int) Block {
	c := l.controller
	c.ServerBlockIndex, c.ServerBlockKeyIndex, c.ServerBlockKeys = index, 0, l.Blocks[index].Keys
	return Block{c}
}

// read finds the controller's instance by a mark in its storage, and parses its Corefile again.
func (l *Load) read() (err error) {
	l.controller.Set(loadKey{}, l)
	for _, instance := range caddy.Instances() {
		instance.StorageMu.RLock()
		marked := instance.Storage[loadKey{}] == l
		instance.StorageMu.RUnlock()
		if marked {
			l.instance = instance
			l.File, l.Blocks, err = CorefileOf(instance)
			return err
		}
	}
	return ErrNotRunning
}

// CorefileOf parses an instance's Corefile again.
func CorefileOf(instance *caddy.Instance) (file string, blocks []caddyfile.ServerBlock, err error) {
	file = instance.Caddyfile().Path()
	blocks, err = caddyfile.Parse(file, bytes.NewReader(instance.Caddyfile().Body()), nil)
	return file, blocks, err
}

func swap(place **Load, load *Load) (old *Load) {
	process.Lock()
	defer process.Unlock()
	old, *place = *place, load
	return old
}

func (l *Load) stopIfReplaced() (replaced bool) {
	swap(&process.replacing, nil)
	if replaced = !slices.Contains(caddy.Instances(), l.instance); replaced {
		l.Owner.Stop()
	}
	return replaced
}

// endLoading tells the load in progress, if any, how it ended. One that fails gets no callback of its own.
func endLoading(serves bool) {
	switch load := swap(&process.loading, nil); {
	case load == nil:
	case serves:
		load.Owner.Listening()
	default:
		load.Owner.Stop()
	}
}

// afterForward runs for every load, whether or not it has loopguard.
func afterForward(context caddy.Context) error {
	process.Lock()
	load := process.loading
	process.Unlock()
	if load == nil || load.controller.Context() != context {
		endLoading(false)
		return nil
	}
	if err := load.setUpForwards(); err != nil {
		return err
	}
	// Registered this late, it comes after the health plugin's wait for lameduck, wherever plugin.cfg has loopguard.
	load.controller.OnFinalShutdown(func() error { load.Owner.Stop(); return nil })
	return load.Owner.Wire()
}

func onEvent(event caddy.EventName, _ any) error {
	if event == caddy.InstanceStartupEvent {
		endLoading(true)
	}
	return nil
}
