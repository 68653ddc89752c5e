package testserver

import (
	"context"
	"encoding/base64"
	"syscall"
	"testing"

	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/container"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/localserver"
)

// AzureAccount is the storage account on Azurite.
const AzureAccount = "keeptiltest"

var azureKey = base64.StdEncoding.EncodeToString([]byte(Password))

// Container is an empty container of one test's own, on Azurite.
type Container struct {
	Name string
	// Address is host:port; the server speaks plain HTTP, with the account in the path.
	Address string
	Client  *container.Client
}

// Place is a key in the container.
func (c Container) Place(key string) blob.Place {
	return blob.Place{Scheme: "azblob", Bucket: c.Name, Key: key}
}

// Azurite returns a new container, and points the test's environment at its server.
func Azurite(t testing.TB) Container {
	t.Helper()
	made := Container{Name: Name(), Address: azurite(t)}
	connection := UseAzureAt(t, made.Address)
	var err error
	made.Client, err = container.NewClientFromConnectionString(connection, made.Name, nil)
	if err == nil {
		_, err = made.Client.Create(t.Context(), nil)
	}
	if err != nil {
		t.Fatal(err)
	}
	return made
}

// UseAzureAt points the test's environment at Azurite, or at a proxy before it, and returns the connection string.
func UseAzureAt(t testing.TB, address string) string {
	connection := "AccountName=" + AzureAccount + ";AccountKey=" + azureKey + ";BlobEndpoint=http://" + address + "/" + AzureAccount
	t.Setenv("AZURE_STORAGE_CONNECTION_STRING", connection)
	for _, first := range []string{"AZURE_STORAGE_ACCOUNT", "AZURE_STORAGE_KEY", "AZURE_STORAGE_SAS_TOKEN"} {
		t.Setenv(first, "")
	}
	return connection
}

var azurite = Share("azurite-blob", func(ctx context.Context, dir, program string) (string, []*localserver.Server, error) {
	ports, err := localserver.FreePorts(ctx, 1)
	if err != nil {
		return "", nil, err
	}
	server, err := localserver.Start(ctx, localserver.Spec{
		Program: program, Dir: dir, StopSignal: syscall.SIGKILL, Ready: localserver.Listening(ports[0]),
		Args: []string{
			"--blobHost", localserver.Host, "--blobPort", ports[0],
			"--disableTelemetry", "--inMemoryPersistence", "--skipApiVersionCheck", "--silent",
		},
		Env: []string{"AZURITE_ACCOUNTS=" + AzureAccount + ":" + azureKey},
	})
	return localserver.Host + ":" + ports[0], []*localserver.Server{server}, err
})
