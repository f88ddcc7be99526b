package fleet

import (
	"context"
	"fmt"

	"github.com/pvekit/pvekit/proxmox/provision"
)

// state is a member as it was last read.
type state struct {
	*member
	vm      provision.VM
	exists  bool
	changes provision.Plan // once plan has been called
}

func look(ctx context.Context, m *member) (*state, error) {
	vm, exists, err := m.find(ctx)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", m.name, err)
	}
	return &state{member: m, vm: vm, exists: exists}, nil
}

// lookAtAll fails if any member cannot be read, since that one may be down.
func lookAtAll(ctx context.Context, s *members) ([]*state, error) {
	states := make([]*state, len(s.all))
	for i, m := range s.all {
		var err error
		if states[i], err = look(ctx, m); err != nil {
			return nil, err
		}
	}
	return states, nil
}

func (st *state) plan(ctx context.Context, may permission) (err error) {
	st.changes, err = st.ensure(may).plan(ctx)
	return err
}

func (st *state) action() Action {
	return Action{Name: st.name, Verb: verbOf(st.changes, st.exists), Changes: st.changes}
}
