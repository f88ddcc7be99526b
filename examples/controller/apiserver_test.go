package main

import (
	"context"
	"errors"
	"io"
	"log"
	"os"
	"testing"

	"github.com/go-logr/logr"
	authorizationv1 "k8s.io/api/authorization/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
)

const leaseNamespace = "pvekit-system"

// Both are nil without the programs.
var (
	apiServer *rest.Config // as the administrator
	// asController is the service account of config/rbac.yaml. Every manager runs as it.
	asController *rest.Config
)

func TestMain(m *testing.M) {
	ctrl.SetLogger(logr.Discard())
	if os.Getenv("KUBEBUILDER_ASSETS") != "" {
		env := &envtest.Environment{
			CRDDirectoryPaths: []string{"config/crd.yaml"}, ErrorIfCRDPathMissing: true, UseExistingCluster: new(false),
			CRDInstallOptions:        envtest.CRDInstallOptions{MaxTime: timeout},
			ControlPlaneStartTimeout: timeout, ControlPlaneStopTimeout: timeout,
		}
		// Otherwise the API server needs a default route, to find an address of its own.
		env.ControlPlane.GetAPIServer().Configure().Set("advertise-address", "127.0.0.1").Set("endpoint-reconciler-type", "none")
		var err error
		if apiServer, err = env.Start(); err != nil {
			log.Fatal(err, env.Stop())
		}
		if asController, err = installRBAC(context.Background(), env); err != nil {
			log.Fatal(err, env.Stop())
		}
		defer func() {
			if err := env.Stop(); err != nil {
				log.Fatal(err)
			}
		}()
	}
	m.Run()
}

// installRBAC returns the service account's config once both of its roles are in force.
func installRBAC(ctx context.Context, env *envtest.Environment) (*rest.Config, error) {
	admin, err := client.New(env.Config, client.Options{})
	if err != nil {
		return nil, err
	}
	if err := createAll(ctx, admin, "config/rbac.yaml"); err != nil {
		return nil, err
	}
	const account = "system:serviceaccount:pvekit-system:pvekit-controller"
	for _, action := range []authorizationv1.ResourceAttributes{
		{Verb: "get", Resource: "secrets"},
		{Verb: "create", Group: "coordination.k8s.io", Resource: "leases", Namespace: leaseNamespace},
	} {
		err := wait.PollUntilContextTimeout(ctx, poll, timeout, true, func(ctx context.Context) (bool, error) {
			review := &authorizationv1.SubjectAccessReview{}
			review.Spec.User, review.Spec.ResourceAttributes = account, &action
			err := admin.Create(ctx, review)
			return review.Status.Allowed, err
		})
		if err != nil {
			return nil, err
		}
	}
	user, err := env.AddUser(envtest.User{Name: account}, env.Config)
	if err != nil {
		return nil, err
	}
	return user.Config(), nil
}

// createAll creates the objects of a manifest. As with kubectl, an unknown field is an error.
func createAll(ctx context.Context, kube client.Client, path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	for documents := yaml.NewYAMLToJSONDecoder(file); ; {
		object := &unstructured.Unstructured{}
		switch err := documents.Decode(object); {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return err
		}
		if err := kube.Create(ctx, object, client.FieldValidation("Strict")); err != nil {
			return err
		}
	}
}
