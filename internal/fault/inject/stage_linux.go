package inject

import (
	"errors"
	"slices"
	"sync"

	"github.com/med/med/network"
)

// A Stage holds the faults of one step of a scenario after another. The zero Stage holds none.
type Stage struct {
	// On holds the faults that are on, in the order that they were given.
	On    []*Injection
	nodes []string
}

// Set turns on a step's faults, and then ends the last step's others, so that there is no gap. A fault
// at the same place as an earlier one takes that over. Place is given each fault's Node, and may rename it.
func (s *Stage) Set(faults []network.Fault, place func(node string) (name string, options Options)) (err error) {
	old := *s
	*s = Stage{}
	for _, fault := range faults {
		node := fault.Node
		var options Options
		fault.Node, options = place(node)
		j := old.take(node, &fault)
		if j != nil {
			err = j.Change(fault)
		} else {
			j, err = Start(fault, options)
		}
		if j != nil {
			s.On, s.nodes = append(s.On, j), append(s.nodes, node)
		}
		if err != nil {
			break
		}
	}
	return errors.Join(err, old.Stop("its step was over"))
}

func (s *Stage) take(node string, fault *network.Fault) *Injection {
	for i, j := range s.On {
		if status, _ := j.Status(); s.nodes[i] == node && samePlace(&status.Fault, fault) {
			s.On, s.nodes = slices.Delete(s.On, i, i+1), slices.Delete(s.nodes, i, i+1)
			return j
		}
	}
	return nil
}

// Ended returns a channel that is closed when any of the faults that are on now has ended.
func (s *Stage) Ended() <-chan struct{} {
	ended := make(chan struct{})
	end := sync.OnceFunc(func() { close(ended) })
	for _, j := range s.On {
		go func() {
			<-j.Done()
			end()
		}()
	}
	return ended
}

// Stop ends all faults at once.
func (s *Stage) Stop(reason string) (err error) {
	for _, j := range s.On {
		j.request(reason)
	}
	for _, j := range s.On {
		err = errors.Join(err, j.StopFor(reason))
	}
	*s = Stage{}
	return err
}
