package parquetfile

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"encoding/binary"
	"fmt"
	"io"
	"slices"

	"github.com/parquet-go/parquet-go/encoding/thrift"
	"github.com/parquet-go/parquet-go/format"
)

// moduleCipher encrypts as DuckDB does. The footer, each page's header and each page is a module: a length, a nonce,
// the text in AES-GCM and a tag. Unlike Parquet's standard, it has no additional authenticated data.
type moduleCipher struct{ gcm cipher.AEAD }

func newModuleCipher(key []byte) (*moduleCipher, error) {
	block, err := aes.NewCipher(key)
	if err != nil {
		return nil, fmt.Errorf("its encryption key: %w", err)
	}
	gcm, err := cipher.NewGCMWithRandomNonce(block)
	return &moduleCipher{gcm}, err
}

// seal appends a module.
func (c *moduleCipher) seal(to, text []byte) []byte {
	to = binary.LittleEndian.AppendUint32(to, uint32(len(text)+c.gcm.Overhead()))
	return c.gcm.Seal(to, nil, text, nil)
}

// open reads a module of at most limit bytes, and reuses the buffer for its text.
func (c *moduleCipher) open(buffer []byte, from io.Reader, limit int64) ([]byte, error) {
	var length uint32
	if err := binary.Read(from, binary.LittleEndian, &length); err != nil {
		return nil, err
	}
	if int64(length) > limit {
		return nil, errDamaged
	}
	buffer = slices.Grow(buffer[:0], int(length))[:length]
	if _, err := io.ReadFull(from, buffer); err != nil {
		return nil, err
	}
	return c.gcm.Open(buffer[:0], nil, buffer, nil)
}

// cryptoMetadata goes before an encrypted footer, and names the algorithm.
func cryptoMetadata() ([]byte, error) {
	return thrift.Marshal(compact, &format.FileCryptoMetaData{EncryptionAlgorithm: format.EncryptionAlgorithm{Value: &format.AesGcmV1{}}})
}

func (c *moduleCipher) openFooter(encoded []byte) ([]byte, error) {
	usual, err := cryptoMetadata()
	if err != nil {
		return nil, err
	}
	module, isUsual := bytes.CutPrefix(encoded, usual)
	if !isUsual {
		return nil, Unsupportedf("it is not encrypted in DuckDB's way")
	}
	text, err := c.open(nil, bytes.NewReader(module), int64(len(module)))
	if err != nil {
		return nil, fmt.Errorf("decrypt its footer: %w", err)
	}
	return text, nil
}
