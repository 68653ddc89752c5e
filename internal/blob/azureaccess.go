package blob

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/azidentity"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/service"
)

var azureAccountName = regexp.MustCompile(`^[a-zA-Z0-9]+$`)

// newAzureClient takes the first of a key, a SAS token, a connection string and Azure's default credential.
// What the environment has for one account is never used for another, which may have a container of the same name.
func newAzureClient(place Place) (*service.Client, error) {
	connection := cmp.Or(os.Getenv("AZURE_STORAGE_CONNECTION_STRING"), os.Getenv("AZURE_STORAGEBLOB_CONNECTIONSTRING"))
	ownAccount := os.Getenv("AZURE_STORAGE_ACCOUNT")
	account := cmp.Or(place.Account, ownAccount, accountIn(connection))
	key := os.Getenv("AZURE_STORAGE_KEY")
	token := strings.TrimPrefix(os.Getenv("AZURE_STORAGE_SAS_TOKEN"), "?")
	if ownAccount != "" && !strings.EqualFold(ownAccount, account) {
		key, token = "", ""
	}
	if key == "" && token == "" && connection != "" && strings.EqualFold(accountIn(connection), account) {
		client, err := service.NewClientFromConnectionString(connection, nil)
		if err != nil { // it may quote the string
			return nil, errors.New("AZURE_STORAGE_CONNECTION_STRING is not a connection string with a valid AccountKey or SharedAccessSignature")
		}
		return client, nil
	}
	if !azureAccountName.MatchString(account) {
		return nil, errors.New("name the storage account, in letters and digits, in the address or in AZURE_STORAGE_ACCOUNT")
	}
	address := azureAddress(account, place.Domain)
	switch {
	case key != "":
		credential, err := service.NewSharedKeyCredential(account, key)
		if err != nil {
			return nil, fmt.Errorf("AZURE_STORAGE_KEY: %w", err)
		}
		return service.NewClientWithSharedKeyCredential(address, credential, nil)
	case token != "":
		return service.NewClientWithNoCredential(address+"?"+token, nil)
	}
	credential, err := azidentity.NewDefaultAzureCredential(nil)
	if err != nil {
		return nil, err
	}
	return service.NewClient(address, credential, nil)
}

func azureAddress(account, domain string) string {
	server := cmp.Or(os.Getenv("AZURE_STORAGE_DOMAIN"), "blob."+azureDomain)
	if isEmulator, _ := strconv.ParseBool(os.Getenv("AZURE_STORAGE_IS_LOCAL_EMULATOR")); isEmulator {
		return "http://" + server + "/" + account + "/"
	}
	if domain != "" {
		server = "blob." + domain
	}
	return "https://" + account + "." + server + "/"
}

// accountIn returns the account that a connection string is for. One with a SAS token names it only in its endpoint.
func accountIn(connection string) string {
	settings := map[string]string{}
	for part := range strings.SplitSeq(connection, ";") {
		name, value, _ := strings.Cut(part, "=")
		settings[name] = value
	}
	_, host, _ := strings.Cut(settings["BlobEndpoint"], "://")
	account, _, isAzure := strings.Cut(host, ".blob.")
	if !isAzure {
		account = ""
	}
	return cmp.Or(settings["AccountName"], account)
}
