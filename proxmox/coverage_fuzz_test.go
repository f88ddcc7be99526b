package proxmox_test

import (
	"context"
	"net/http"
	"reflect"
	"testing"
	"testing/synctest"
	"time"

	"github.com/jarcoal/httpmock"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/proxmox"
)

// readerArguments are for the methods that decode a reply, and whose sample call needs a cluster to prepare it.
func readerArguments() map[string]arguments {
	const task = proxmox.UPID("UPID:pve1:00000001:00000002:00000003:qmstart:100:root@pam:")
	return map[string]arguments{
		"Tasks.Status":            {task},
		"Tasks.Wait":              {task},
		"Tasks.Log":               {task, proxmox.TaskLogOptions{}},
		"Tasks.Follow":            {task, func(proxmox.TaskProgress) {}},
		"Agent.ExecStatus":        {labRunning, 1},
		"Agent.ReadFile":          {labRunning, "/a"},
		"Snapshots.Config":        {labStopped, "one"},
		"HA.Resource":             {101},
		"HA.Migrate":              {101, "pve3", proxmox.HAMigrateOptions{}},
		"Storage.InspectDownload": {proxmox.Download{Node: "pve1", URL: "https://images.example/a.iso"}},
	}
}

// FuzzMethods answers all the requests of each method with the same data. The method must return, and not panic.
func FuzzMethods(f *testing.F) {
	for _, seed := range []string{
		`null`, `"1"`, `[null]`, `[{}]`, `{"result":[{"ip-addresses":[{}]}]}`, `{"exited":1,"out-data":"\u0100","content":1}`,
		`[{"key":"scsi0","value":1,"sid":"vm:","nodes":"a:b","members":[{}],"map":["node"],"cidr":"/","t":"9%","vmid":100}]`,
		`{"scsi0":"","net0":"=","smbios1":"base64=1,sku=?","status":"stopped","version":"9","ha":{"state":1}}`,
	} {
		f.Add(seed)
	}
	calls := readerArguments()
	for name, samples := range sampleCalls() {
		if samples[0].prepare == nil {
			calls[name] = samples[0].args
		}
	}
	f.Fuzz(func(t *testing.T, data string) {
		synctest.Test(t, func(t *testing.T) {
			server := httpmock.NewMockTransport()
			server.RegisterNoResponder(httpmock.NewStringResponder(http.StatusOK, `{"data":`+data+`}`))
			client, err := proxmox.NewClient("127.0.0.1",
				proxmox.WithToken("a@pve!b", "c"), proxmox.WithHTTPClient(&http.Client{Transport: server}))
			require.NoError(t, err)
			methods := serviceMethods(client)
			for name, args := range calls {
				ctx, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
				in := []reflect.Value{reflect.ValueOf(ctx)}
				for _, arg := range args {
					in = append(in, reflect.ValueOf(arg))
				}
				before := server.GetTotalCallCount()
				require.NotPanics(t, func() { methods[name].Call(in) }, name)
				require.Greater(t, server.GetTotalCallCount(), before, name)
				cancel()
			}
		})
	})
}
