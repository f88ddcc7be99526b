package proxmox_test

import (
	"context"
	"crypto/hmac"
	"crypto/sha1"
	"encoding/base32"
	"encoding/binary"
	"errors"
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/internal/simtest"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

var (
	adminGrant = proxmoxtest.Grant{Path: "/", Role: "Administrator"}
	loginUser  = proxmoxtest.User{Name: "ci@pve", Password: "first password", Grants: []proxmoxtest.Grant{adminGrant}}
)

func crowdReadsVersion(t *testing.T, client *proxmox.Client) error {
	return errors.Join(allAtOnce(20, func(int) error {
		_, err := client.Version(t.Context())
		return err
	})...)
}

func loginCount(c *proxmoxtest.Cluster) int {
	return len(requestsTo(c, http.MethodPost, "/access/ticket"))
}

func TestATicketIsRenewedEarlyAndOnceForAllCallers(t *testing.T) {
	onFakeClock(t, withoutDelays(), func(t *testing.T, c *proxmoxtest.Cluster) {
		require.NoError(t, c.AddUser(loginUser))
		asked := 0
		client := simtest.Client(t, c, proxmox.WithPasswordSource(func(context.Context) (string, string, error) {
			asked++
			return loginUser.Name, loginUser.Password, nil
		}))
		for round := 1; round <= 4; round++ {
			require.NoError(t, crowdReadsVersion(t, client))
			assert.Equal(t, round, loginCount(c))
			time.Sleep(70 * time.Minute)
		}
		assert.Equal(t, 1, asked, "a renewal uses the ticket")

		time.Sleep(3 * time.Hour)
		require.NoError(t, createPool(t.Context(), client))
		assert.Equal(t, 2, asked, "an expired ticket cannot be renewed")
		for _, r := range c.Requests() {
			assert.Equal(t, http.StatusOK, r.Status, r)
		}
	})
}

func TestAFailedRenewalLeavesTheTicketInUse(t *testing.T) {
	onFakeClock(t, withoutDelays(), func(t *testing.T, c *proxmoxtest.Cluster) {
		require.NoError(t, c.AddUser(loginUser))
		client := simtest.Client(t, c, proxmox.WithPassword(loginUser.Name, loginUser.Password))
		require.NoError(t, crowdReadsVersion(t, client))
		c.AddFault(proxmoxtest.Fault{Path: "/access/ticket", DropRequest: true})
		time.Sleep(90 * time.Minute)
		require.NoError(t, crowdReadsVersion(t, client))
		assert.Equal(t, 2, loginCount(c))
	})
}

func TestA401IsReplayedOnceAfterOneLoginWithTheCurrentPassword(t *testing.T) {
	onFakeClock(t, proxmoxtest.Demo(), func(t *testing.T, c *proxmoxtest.Cluster) {
		user := loginUser
		require.NoError(t, c.AddUser(user))
		client := simtest.Client(t, c, proxmox.WithPasswordSource(func(context.Context) (string, string, error) {
			return user.Name, user.Password, nil
		}))
		require.NoError(t, crowdReadsVersion(t, client))
		user.Password = "second password"
		require.NoError(t, c.AddUser(user))
		time.Sleep(time.Second)
		c.ExpireTickets()
		require.NoError(t, crowdReadsVersion(t, client))
		assert.Equal(t, 2, loginCount(c))

		c.AddFault(proxmoxtest.Fault{Path: "/pools", Status: http.StatusUnauthorized, Message: "No ticket"})
		assert.ErrorIs(t, createPool(t.Context(), client), proxmox.ErrUnauthorized)
		assert.Len(t, requestsTo(c, http.MethodPost, "/pools"), 2)
	})
}

func TestAWrongPasswordIsTriedOnceForThoseWhoWaited(t *testing.T) {
	onFakeClock(t, proxmoxtest.Demo(), func(t *testing.T, c *proxmoxtest.Cluster) {
		require.NoError(t, c.AddUser(loginUser))
		client := simtest.Client(t, c, proxmox.WithPassword(loginUser.Name, "wrong"))
		for _, err := range allAtOnce(20, func(int) error { return createPool(t.Context(), client) }) {
			require.ErrorIs(t, err, proxmox.ErrUnauthorized)
			assert.True(t, errorDetail(t, err).NotRun)
		}
		assert.Len(t, c.Requests(), 1)
	})
}

func TestALostLoginDoesNotMakeTheWriteUnknown(t *testing.T) {
	onFakeClock(t, withoutDelays(), func(t *testing.T, c *proxmoxtest.Cluster) {
		require.NoError(t, c.AddUser(loginUser))
		c.AddFault(proxmoxtest.Fault{Path: "/access/ticket", Nth: 1, DropReply: true})
		c.AddFault(proxmoxtest.Fault{Path: "/access/ticket", Nth: 2, Status: 596, Message: "Connection timed out"})
		client := simtest.Client(t, c, proxmox.WithPassword(loginUser.Name, loginUser.Password))
		require.NoError(t, createPool(t.Context(), client))
		assert.Equal(t, 3, loginCount(c))
	})
}

func TestALoginAnswersTheSecondFactor(t *testing.T) {
	key := []byte("12345678901234567890")
	code := func(context.Context) (string, error) {
		mac := hmac.New(sha1.New, key)
		mac.Write(binary.BigEndian.AppendUint64(nil, uint64(time.Now().Unix()/30)))
		sum := mac.Sum(nil)
		digits := binary.BigEndian.Uint32(sum[sum[19]&15:]) & 0x7fffffff % 1e6
		return fmt.Sprintf("%03d %03d\n", digits/1000, digits%1000), nil // as an app shows it
	}
	onFakeClock(t, withoutDelays(), func(t *testing.T, c *proxmoxtest.Cluster) {
		user := loginUser
		user.TOTPSecret = base32.StdEncoding.EncodeToString(key)
		require.NoError(t, c.AddUser(user))
		password := proxmox.WithPassword(user.Name, user.Password)

		err := createPool(t.Context(), simtest.Client(t, c, password))
		assert.ErrorIs(t, err, proxmox.ErrUnauthorized)
		assert.ErrorContains(t, err, "WithTOTP")

		wrong := proxmox.WithTOTP(func(context.Context) (string, error) { return "1", nil })
		assert.ErrorIs(t, createPool(t.Context(), simtest.Client(t, c, password, wrong)), proxmox.ErrUnauthorized)
		assert.NoError(t, createPool(t.Context(), simtest.Client(t, c, password, proxmox.WithTOTP(code))))
	})
}

func TestATokenRotatesWithoutANewClient(t *testing.T) {
	onFakeClock(t, withoutDelays(), func(t *testing.T, c *proxmoxtest.Cluster) {
		oldID, oldSecret, err := c.AddToken(adminGrant)
		require.NoError(t, err)
		c.RemoveToken(oldID)
		assert.ErrorIs(t, createPool(t.Context(), simtest.Client(t, c, proxmox.WithToken(oldID, oldSecret))), proxmox.ErrUnauthorized)
		assert.Len(t, c.Requests(), 1, "the same token is not sent twice")

		calls := 0
		client := simtest.Client(t, c, proxmox.WithTokenSource(func(context.Context) (string, string, error) {
			if calls++; calls == 1 {
				return oldID, oldSecret, nil
			}
			id, secret := c.Token()
			return id, secret, nil
		}))
		assert.NoError(t, createPool(t.Context(), client))

		sealed := errors.New("the vault is sealed")
		client = simtest.Client(t, c, proxmox.WithTokenSource(func(context.Context) (string, string, error) { return "", "", sealed }))
		assert.ErrorIs(t, createPool(t.Context(), client), sealed)
	})
}
