// Judges each case on standard input with golang.org/x/mod, and prints "ok" or the reason for each.
package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"os"
	"strconv"
	"strings"

	"golang.org/x/mod/sumdb/note"
	"golang.org/x/mod/sumdb/tlog"
)

// A case holds a leaf with its tlog-proof, or two checkpoints with the hashes that join them.
type testCase struct {
	Key, Leaf, Proof, Old, New string
	Hashes                     []tlog.Hash
}

func open(key, text string) (tlog.Tree, error) {
	verifier, err := note.NewVerifier(key)
	if err != nil {
		return tlog.Tree{}, err
	}
	opened, err := note.Open([]byte(text), note.VerifierList(verifier))
	if err != nil {
		return tlog.Tree{}, err
	}
	lines := strings.Split(opened.Text, "\n")
	size, badSize := strconv.ParseInt(lines[1], 10, 64)
	root, badRoot := tlog.ParseHash(lines[2])
	return tlog.Tree{N: size, Hash: root}, errors.Join(badSize, badRoot)
}

func inclusion(c testCase) error {
	head, checkpoint, _ := strings.Cut(c.Proof, "\n\n")
	lines := strings.Split(head, "\n")
	if lines[0] != "c2sp.org/tlog-proof@v1" {
		return errors.New("not a tlog-proof")
	}
	var index int64
	if _, err := fmt.Sscanf(lines[1], "index %d", &index); err != nil {
		return err
	}
	var path tlog.RecordProof
	for _, line := range lines[2:] {
		hash, err := tlog.ParseHash(line)
		if err != nil {
			return err
		}
		path = append(path, hash)
	}
	tree, err := open(c.Key, checkpoint)
	if err != nil {
		return err
	}
	return tlog.CheckRecord(path, tree.N, tree.Hash, index, tlog.RecordHash([]byte(c.Leaf)))
}

func consistency(c testCase) error {
	before, badOld := open(c.Key, c.Old)
	after, badNew := open(c.Key, c.New)
	if err := errors.Join(badOld, badNew); err != nil {
		return err
	}
	return tlog.CheckTree(c.Hashes, after.N, after.Hash, before.N, before.Hash)
}

func main() {
	var cases []testCase
	if err := json.NewDecoder(os.Stdin).Decode(&cases); err != nil {
		log.Fatal(err)
	}
	for _, c := range cases {
		check := consistency
		if c.Proof != "" {
			check = inclusion
		}
		if err := check(c); err != nil {
			fmt.Printf("%q\n", err)
		} else {
			fmt.Println("ok")
		}
	}
}
