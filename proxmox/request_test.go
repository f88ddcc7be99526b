package proxmox_test

import (
	"net/http"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/jarcoal/httpmock"
	"github.com/stretchr/testify/assert"

	"github.com/pvekit/pvekit/proxmox"
)

// Each method makes its sample call through a proxy that answers everything itself.
func TestNoMethodTakesAProxysAnswerForAResult(t *testing.T) {
	mayBeNull := strings.Fields(`VMs.MakeTemplate VMs.MakeTemplateDisk VMs.Resize VMs.Revert VMs.Unlink VMs.SendKeys
		VMs.RegenerateCloudInit Storage.DeleteVolume Storage.CreateConfig Storage.DeleteConfig Agent.WriteFile
		HA.DeleteGroup HA.DeleteRule Firewall.SetOptions Firewall.AddRule Pools.Delete Pools.AddVM Pools.RemoveVM
		Pools.AddStorage Pools.RemoveStorage Containers.Interfaces`)
	for _, body := range []string{`{"data":null}`, `{"error":"upstream","details":{"data":1}}`, `[]`} {
		for name, calls := range sampleCalls() {
			waits := strings.HasPrefix(name, "VMs.Wait") || strings.HasPrefix(name, "Containers.Wait") // until their context ends
			if calls[0].prepare != nil || waits || (body == `{"data":null}` && slices.Contains(mayBeNull, name)) {
				continue
			}
			client, mock := onMock(t)
			mock.RegisterNoResponder(httpmock.NewStringResponder(http.StatusOK, body))
			in := []reflect.Value{reflect.ValueOf(t.Context())}
			for _, arg := range calls[0].args {
				in = append(in, reflect.ValueOf(arg))
			}
			out := serviceMethods(client)[name].Call(in)
			err, _ := out[len(out)-1].Interface().(error)
			assert.Contains(t, []string{"retry", "unknown"}, classesOf(err), "%s on %s: %v", name, body, err)
		}
	}
}

func TestAReplyWithoutWhatProxmoxAlwaysSendsIsAnError(t *testing.T) {
	client, mock := onMock(t)
	ref := proxmox.VMRef{Node: "pve1", ID: 100}
	retryable := func(_ any, err error) { assert.True(t, proxmox.Retryable(err), err) }

	mock.RegisterNoResponder(dataReply(`[]`))
	retryable(client.Cluster.Resources(t.Context(), proxmox.ResourceOptions{}))
	retryable(client.Cluster.Status(t.Context()))
	retryable(client.Nodes.List(t.Context()))
	retryable(client.VMs.Pending(t.Context(), ref))
	retryable(client.Snapshots.List(t.Context(), ref))
	_, err := client.Cluster.Resources(t.Context(), proxmox.ResourceOptions{Kind: proxmox.ResourceGuests})
	assert.NoError(t, err, "a cluster may have no guests")

	mock.RegisterNoResponder(dataReply(`{}`))
	retryable(client.VMs.Config(t.Context(), ref))
	retryable(client.VMs.Status(t.Context(), ref))
	retryable(client.Tasks.Status(t.Context(), mockUPID))

	mock.RegisterNoResponder(dataReply(`null`))
	assert.NoError(t, client.Do(t.Context(), http.MethodGet, "/nodes/pve1/lxc/100/interfaces", nil, new([]string)), "that one can be null")
}

func TestAnEmptyNameIsNamedInTheError(t *testing.T) {
	client, _ := onMock(t)
	_, err := client.Storage.Status(t.Context(), "pve1", " ")
	assert.EqualError(t, err, "the name of the storage is empty")
	_, err = client.Storage.Config(t.Context(), "")
	assert.EqualError(t, err, "the name of the storage is empty")
	_, err = client.VMs.Config(t.Context(), proxmox.VMRef{ID: 100})
	assert.EqualError(t, err, "the name of the node is empty")
	assert.ErrorIs(t, err, proxmox.ErrInvalid)
}
