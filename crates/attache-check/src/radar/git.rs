//! Clones a repository that a URL names, and reads a checkout's commit, with the user's own `git`.

use std::io;
use std::path::Path;
use std::process::{Command, Stdio};

use attache_protocol::Timestamp;
use tempfile::TempDir;

use super::Commit;
use super::pattern::Pattern;

/// Git's other transports, such as `ext::`, run a program that the URL names.
const PROTOCOLS: [&str; 5] = ["https", "http", "ssh", "git", "file"];
/// A scheme, a remote helper's `NAME::`, or ssh's `user@host:path`.
static URL: Pattern = Pattern::new(r"^[A-Za-z][\w+.-]+:(?://|:)|^[\w.-]+@[\w.-]+:");

/// A repository's URL, and the branch or tag after its `#`.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Remote<'a> {
    url: &'a str,
    branch: Option<&'a str>,
}

impl<'a> Remote<'a> {
    /// `None` if `given` does not look like a URL.
    pub(super) fn parse(given: &'a str) -> Option<Self> {
        let (url, branch) = given.split_once('#').unwrap_or((given, ""));
        URL.is_in(url).then_some(Self { url, branch: Some(branch).filter(|it| !it.is_empty()) })
    }

    /// For reports: without the user and password, where tokens go.
    pub(super) fn shown(&self) -> String {
        let url = match self.url.split_once("://") {
            Some((scheme, rest)) => {
                let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
                let host = authority.rsplit('@').next().unwrap_or_default();
                format!("{scheme}://{host}{}", path.split('?').next().unwrap_or_default())
            }
            None => self.url.into(),
        };
        self.branch.iter().fold(url.trim_end_matches('/').into(), |url, it| format!("{url}#{it}"))
    }

    pub(super) fn name(&self) -> &str {
        let path = self.url.split('?').next().unwrap_or_default();
        let last = path.trim_end_matches('/').rsplit(['/', ':']).next().unwrap_or_default();
        last.trim_end_matches(".git")
    }

    fn has_known_protocol(&self) -> bool {
        let scheme = self.url.split(':').next().unwrap_or_default();
        let is_ssh = scheme.contains('@') && !scheme.starts_with('-') && !scheme.contains("@-");
        is_ssh || PROTOCOLS.contains(&scheme) && self.url[scheme.len()..].starts_with("://")
    }

    /// One commit, without submodules, hooks, links or LFS files, in a folder that is removed on drop.
    pub(super) fn checkout(&self) -> io::Result<TempDir> {
        if !self.has_known_protocol() {
            let known = PROTOCOLS.join(", ");
            return Err(io::Error::other(format!("a git URL has one of the schemes {known}")));
        }
        let folder = tempfile::Builder::new().prefix("attache-radar-").tempdir()?;
        let mut clone = git(&PROTOCOLS.join(":"));
        // A server that stalls is given up after a minute.
        for setting in [
            "core.symlinks=false",
            "core.hooksPath=/dev/null",
            "http.lowSpeedLimit=1",
            "http.lowSpeedTime=60",
        ] {
            clone.args(["-c", setting]);
        }
        clone.args(["clone", "--quiet", "--depth=1", "--no-recurse-submodules", "--template="]);
        clone.args(self.branch.map(|branch| format!("--branch={branch}")));
        let output = clone.args(["--", self.url]).arg(folder.path()).output().map_err(|error| {
            io::Error::other(format!("git cannot be run ({error}); install it, or give a folder"))
        })?;
        if output.status.success() {
            return Ok(folder);
        }
        let said = String::from_utf8_lossy(&output.stderr).replace(self.url, &self.shown());
        let cause =
            said.lines().find_map(|line| line.strip_prefix("fatal: ")).unwrap_or(said.trim());
        // Git repeats parts of the URL in its own ways.
        let login = self
            .url
            .split_once("://")
            .and_then(|(_, rest)| rest.split('/').next()?.rsplit_once('@'));
        let cause = login.iter().fold(cause.to_owned(), |cause, (login, _)| {
            login
                .split(':')
                .filter(|it| it.len() > 3)
                .fold(cause, |cause, it| cause.replace(it, "[secret]"))
        });
        Err(io::Error::other(format!("git clone failed: {cause:.300}")))
    }
}

/// Git that asks nothing, and uses only `protocols`, whatever its settings allow.
fn git(protocols: &str) -> Command {
    let mut git = Command::new("git");
    git.stdin(Stdio::null()).env("GIT_ALLOW_PROTOCOL", protocols);
    git.envs([("GIT_TERMINAL_PROMPT", "0"), ("GIT_LFS_SKIP_SMUDGE", "1"), ("LC_ALL", "C")]);
    // Inside a git hook, these name the repository that the hook belongs to.
    for name in ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY"] {
        git.env_remove(name);
    }
    git
}

/// A repository's `HEAD`, or for a path within one the last commit that changed it.
///
/// `rev-list` runs no program that the checkout's own settings name, as `log` and `status` may.
pub(super) fn commit(path: &Path) -> Option<Commit> {
    let path = path.canonicalize().ok()?;
    path.ancestors().find(|above| above.join(".git").exists())?;
    let mut list = git("none");
    list.current_dir(if path.is_dir() { &path } else { path.parent()? });
    list.args(["--literal-pathspecs", "rev-list", "--max-count=1", "--timestamp", "HEAD", "--"]);
    if !path.join(".git").exists() {
        list.arg(&path);
    }
    let line = String::from_utf8(list.output().ok()?.stdout).ok()?;
    let (seconds, id) = line.trim().split_once(' ')?;
    let date = Timestamp::from_unix_millis(seconds.parse::<i64>().ok()?.checked_mul(1000)?);
    Some(Commit { id: id.into(), date })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_is_shown_without_its_login_and_a_path_is_no_url() {
        for (given, shown, name) in [
            ("https://me:hush@git.test/a/b.git?t=hush#v1", "https://git.test/a/b.git#v1", "b"),
            ("git@git.test:a/b.git", "git@git.test:a/b.git", "b"),
            ("file:///srv/b/#", "file:///srv/b", "b"),
        ] {
            let remote = Remote::parse(given).unwrap();
            assert_eq!((&*remote.shown(), remote.name()), (shown, name));
            assert!(remote.has_known_protocol(), "{given}");
        }
        for path in ["docs", "a/b://c", r"C:\code", "C://code", "--upload-pack=x", "v@1/a:b"] {
            assert_eq!(Remote::parse(path), None, "{path}");
        }
    }

    #[test]
    fn a_transport_that_runs_a_program_and_a_host_that_is_an_option_are_refused() {
        for given in ["ext::true", "https::x", "fd::0", "ftp://x/y", "-o@host:x", "me@-oProxy:x"] {
            assert!(!Remote::parse(given).unwrap().has_known_protocol(), "{given}");
        }
    }
}
