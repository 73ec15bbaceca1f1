package access

import (
	"bytes"
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"maps"
	"net/http"
	"slices"
	"sync"

	"golang.org/x/crypto/bcrypt"

	"github.com/millrace/millrace/internal/tasks"
)

// login checks HTTP basic credentials. A browser sends them with every refresh, so bcrypt runs only for those not yet accepted.
type login struct {
	hashes  map[string][]byte
	compare func(hash, password []byte) error

	// decoys are all the hashes, sorted. An unknown name is checked against one, so that it takes as long as a known name.
	decoys [][]byte

	// checking lets one bcrypt run at a time, so that guessing takes at most one core from those who are logged in.
	checking tasks.Lock

	// accepted maps a name to the digest of its last good password. The digests' key never leaves the process.
	accepted sync.Map
	key      []byte
}

func newLogin(hashes map[string][]byte) *login {
	return &login{
		hashes: hashes, compare: bcrypt.CompareHashAndPassword, decoys: slices.SortedFunc(maps.Values(hashes), bytes.Compare),
		checking: tasks.NewLock(), key: []byte(rand.Text()),
	}
}

func (l *login) userOf(r *http.Request) (string, *refusal) {
	if name, password, given := r.BasicAuth(); given && l.accepts(r.Context(), name, password) {
		return name, nil
	}
	return "", &refusal{http.StatusUnauthorized, "Log in with your name and password. Reload the page to be asked again."}
}

func (l *login) accepts(ctx context.Context, name, password string) bool {
	proof := digest(l.key, name+":"+password)
	if l.remembers(name, proof) {
		return true
	}
	if l.checking.Lock(ctx) != nil {
		return false
	}
	defer l.checking.Unlock()
	if l.remembers(name, proof) {
		return true
	}
	hash, known := l.hashes[name]
	if !known {
		hash = l.decoyFor(name)
	}
	if l.compare(hash, []byte(password)) != nil || !known {
		return false
	}
	l.accepted.Store(name, proof)
	return true
}

func (l *login) remembers(name string, proof []byte) bool {
	stored, _ := l.accepted.Load(name)
	last, _ := stored.([]byte)
	return hmac.Equal(last, proof)
}

// decoyFor gives a name the same hash each time, also after a restart, since the hashes may differ in cost.
func (l *login) decoyFor(name string) []byte {
	return l.decoys[binary.BigEndian.Uint64(digest(l.decoys[0], name))%uint64(len(l.decoys))]
}

func digest(key []byte, text string) []byte {
	mac := hmac.New(sha256.New, key)
	mac.Write([]byte(text))
	return mac.Sum(nil)
}
