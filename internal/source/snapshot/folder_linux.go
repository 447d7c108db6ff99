package snapshot

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
)

// earlierFiles checks that a snapshot may be written to the folder, and returns the files of the
// one that it would replace.
func earlierFiles(folder string, replace bool) ([]string, error) {
	entries, err := os.ReadDir(folder)
	if errors.Is(err, fs.ErrNotExist) || err == nil && len(entries) == 0 {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	var earlier Manifest
	data, err := os.ReadFile(filepath.Join(folder, ManifestName))
	if err != nil || json.Unmarshal(data, &earlier) != nil {
		return nil, fmt.Errorf("%s is not empty, and is not a snapshot; name a new folder", folder)
	}
	if !replace {
		return nil, fmt.Errorf("%s holds a snapshot already; name a new folder, or add --force to replace it", folder)
	}
	var files []string
	for _, entry := range entries {
		if entry.Name() == ManifestName || slices.Contains(earlier.Files, entry.Name()) {
			files = append(files, entry.Name())
		}
	}
	return files, nil
}

// write writes all the files aside before it touches an earlier snapshot, so that a full disk
// leaves that whole. It overwrites no other file.
func write(folder string, earlier []string, files map[string][]byte, manifest Manifest) error {
	data, err := json.MarshalIndent(manifest, "", "  ")
	if err != nil {
		return err
	}
	files[ManifestName] = append(data, '\n')
	if err := os.MkdirAll(folder, 0o700); err != nil {
		return err
	}
	if err := os.Chmod(folder, 0o700); err != nil { // it may have been there, empty
		return err
	}
	aside, err := os.MkdirTemp(folder, ".partial-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(aside) }()
	for name, content := range files {
		if _, err := os.Lstat(filepath.Join(folder, name)); err == nil && !slices.Contains(earlier, name) {
			return fmt.Errorf("%s is in the way, and is not part of the earlier snapshot", filepath.Join(folder, name))
		}
		if err := os.WriteFile(filepath.Join(aside, name), content, 0o600); err != nil {
			return err
		}
	}
	for _, name := range earlier {
		err = errors.Join(err, os.Remove(filepath.Join(folder, name)))
	}
	for name := range files {
		err = errors.Join(err, os.Rename(filepath.Join(aside, name), filepath.Join(folder, name)))
	}
	return err
}
