//! The journal: the log's copy on disk, from which an SQLite store recovers after a crash.
//!
//! Even and odd segments each have a file, and overwrite it from its start, because that costs less
//! than growing a file. The journal also holds the lock on the data folder.

use std::fs::{File, TryLockError};
use std::io::{Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use super::frame;
use crate::error::{Result, StoreError};
use crate::sql::sqlite::private_file;

pub(crate) struct Journal {
    files: [(PathBuf, File); 2],
    lock: File,
}

impl Journal {
    /// Locks the folder against other processes, and opens or creates the files.
    pub(crate) fn open(folder: &Path) -> Result<Self> {
        let open = |name: &str| {
            let path = folder.join(name);
            let file =
                private_file(&path, false).map_err(|error| StoreError::file(&path, error))?;
            Ok::<_, StoreError>((path, file))
        };
        let (path, lock) = open("attache.lock")?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => StoreError::new(format!(
                "another attache is using {}; stop it, give this one its own --data, or let them \
                 share PostgreSQL with --database-url",
                folder.display()
            )),
            TryLockError::Error(error) => StoreError::file(&path, error),
        })?;
        let files = [open("attache.journal-0")?, open("attache.journal-1")?];
        // New files survive a power cut only once their folder has been synced.
        #[cfg(unix)]
        File::open(folder)
            .and_then(|folder| folder.sync_all())
            .map_err(|error| StoreError::file(folder, error))?;
        Ok(Self { files, lock })
    }

    fn with<T>(&self, segment: i64, work: impl FnOnce(&File) -> std::io::Result<T>) -> Result<T> {
        let (path, file) = &self.files[(segment & 1) as usize];
        work(file).map_err(|error| StoreError::file(path, error))
    }

    /// The segment's frames, up to the first that a crash left incomplete.
    pub(crate) fn read(&self, segment: i64) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.with(segment, |mut file| file.rewind().and_then(|()| file.read_to_end(&mut bytes)))?;
        bytes.truncate(frame::valid_length(&bytes, segment));
        Ok(bytes)
    }

    pub(super) fn seek(&self, segment: i64, offset: usize) -> Result<()> {
        self.with(segment, |mut file| file.seek(SeekFrom::Start(offset as u64)).map(drop))
    }

    pub(super) fn write(&self, segment: i64, bytes: &[u8]) -> Result<()> {
        self.with(segment, |mut file| file.write_all(bytes))
    }

    pub(super) fn sync(&self, segment: i64) -> Result<()> {
        self.with(segment, File::sync_data)
    }

    /// Empties both files. Call this only when all their entries are in the database.
    pub(crate) fn clear(&self) -> Result<()> {
        (0..2).try_for_each(|segment| {
            self.with(segment, |file| {
                if file.metadata()?.len() == 0 {
                    return Ok(());
                }
                file.set_len(0).and_then(|()| file.sync_all())
            })
        })
    }

    /// Lets another process open the folder. Dropping the journal does that too.
    pub(crate) fn unlock(&self) -> Result<()> {
        self.lock.unlock().map_err(StoreError::new)
    }
}
