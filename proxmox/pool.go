package proxmox

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"
)

// PoolService manages resource pools. Every change is safe to repeat. It needs Proxmox VE 8.1 or later.
type PoolService struct{ c *Client }

// Pool is a group of VMs and storages that share permissions.
type Pool struct {
	Name     string   // "parent/child" for a nested pool
	Comment  string   // free text
	VMIDs    []int    // of VMs and containers; set only by [PoolService.Get]
	Storages []string // likewise
}

type poolRow struct {
	PoolID, Comment flexString
	Members         []struct {
		VMID    flexInt
		Storage flexString
	}
}

func (r poolRow) pool() Pool {
	p := Pool{Name: string(r.PoolID), Comment: string(r.Comment)}
	for _, member := range r.Members {
		if member.VMID != 0 {
			p.VMIDs = append(p.VMIDs, int(member.VMID))
		} else {
			p.Storages = append(p.Storages, string(member.Storage))
		}
	}
	slices.Sort(p.VMIDs)
	return p
}

// poolName takes a name as it stands in an ACL path or is typed, with slashes or blanks around it.
func poolName(name string) (string, error) {
	if name = strings.Trim(name, "/ \t\r\n"); name == "" {
		return "", invalidf("the name of the pool is empty")
	}
	return name, nil
}

func (s *PoolService) write(ctx context.Context, method, name string, f form) error {
	name, err := poolName(name)
	if err != nil {
		return err
	}
	return s.c.write(ctx, method, pathOf("pools"), f.set("poolid", name))
}

// List returns the pools on which the caller has Pool.Audit, without their members.
func (s *PoolService) List(ctx context.Context) ([]Pool, error) {
	rows, err := get[[]poolRow](ctx, s.c, pathOf("pools"), nil)
	return convert(rows, poolRow.pool), err
}

// Get returns a pool with its members.
func (s *PoolService) Get(ctx context.Context, name string) (Pool, error) {
	name, err := poolName(name)
	if err != nil {
		return Pool{}, err
	}
	rows, err := get[[]poolRow](ctx, s.c, pathOf("pools"), form{}.set("poolid", name))
	if err != nil {
		return Pool{}, err
	}
	if len(rows) == 0 {
		return Pool{}, notFoundf(ObjectPool, "pool %q does not exist", name)
	}
	return rows[0].pool(), nil
}

// PoolOptions are the optional arguments of [PoolService.Ensure].
type PoolOptions struct {
	Comment *string // unset leaves it alone
}

// Ensure creates a pool, and its parents, where they are missing. It only reads if all is as asked.
func (s *PoolService) Ensure(ctx context.Context, name string, opts PoolOptions) error {
	name, err := poolName(name)
	if err != nil {
		return err
	}
	have, err := s.Get(ctx, name)
	if errors.Is(err, ErrNotFound) {
		err = s.create(ctx, name)
	}
	if err != nil || opts.Comment == nil || *opts.Comment == have.Comment {
		return err
	}
	return s.write(ctx, http.MethodPut, name, form{}.set("comment", *opts.Comment))
}

func (s *PoolService) create(ctx context.Context, name string) error {
	if slash := strings.LastIndex(name, "/"); slash > 0 {
		if err := s.Ensure(ctx, name[:slash], PoolOptions{}); err != nil {
			return err
		}
	}
	return unless(s.write(ctx, http.MethodPost, name, form{}), ErrExists)
}

// unless drops an error which says that the goal has been reached already.
func unless(err, harmless error) error {
	if errors.Is(err, harmless) {
		return nil
	}
	return err
}

// unlessSays is [unless] for a failure that has no class.
func unlessSays(err error, words string) error {
	if says(err, words) {
		return nil
	}
	return err
}

func says(err error, words string) bool {
	e, ok := errors.AsType[*Error](err)
	return ok && strings.Contains(e.Message, words)
}

// Delete removes an empty pool with its permissions. It succeeds if there is no such pool.
func (s *PoolService) Delete(ctx context.Context, name string) error {
	return unless(s.write(ctx, http.MethodDelete, name, form{}), ErrNotFound)
}

// PoolVMOptions are the optional arguments of [PoolService.AddVM].
type PoolVMOptions struct {
	// Move takes the VM out of another pool, which changes who may use it. Without Move that is an error.
	Move bool
}

// AddVM makes a VM or container a member of the pool. It succeeds if it is one already.
func (s *PoolService) AddVM(ctx context.Context, name string, vmid int, opts PoolVMOptions) error {
	if err := checkVMID(vmid); err != nil {
		return err
	}
	return s.add(ctx, name, form{}.number("vms", vmid).flag("allow-move", opts.Move))
}

// RemoveVM takes a VM or container out of the pool. It succeeds if it is not a member.
func (s *PoolService) RemoveVM(ctx context.Context, name string, vmid int) error {
	if err := checkVMID(vmid); err != nil {
		return err
	}
	return s.remove(ctx, name, form{}.number("vms", vmid))
}

// AddStorage makes a storage a member of the pool. It succeeds if it is one already.
func (s *PoolService) AddStorage(ctx context.Context, name, storage string) error {
	if len(splitList(storage)) != 1 {
		return invalidf("%q is not the name of one storage", storage)
	}
	return s.add(ctx, name, form{}.set("storage", storage))
}

// RemoveStorage takes a storage out of the pool. It succeeds if it is not a member.
func (s *PoolService) RemoveStorage(ctx context.Context, name, storage string) error {
	if len(splitList(storage)) != 1 {
		return invalidf("%q is not the name of one storage", storage)
	}
	return s.remove(ctx, name, form{}.set("storage", storage))
}

func (s *PoolService) add(ctx context.Context, name string, member form) error {
	return unlessSays(s.write(ctx, http.MethodPut, name, member), "is already a pool member")
}

func (s *PoolService) remove(ctx context.Context, name string, member form) error {
	return unless(unlessSays(s.write(ctx, http.MethodPut, name, member.flag("delete", true)), "is not a pool member"),
		ErrNotFound)
}
