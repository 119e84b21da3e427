//! Node's packages: the scripts that check our output with other people's readers and with a browser, and compilers.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

use crate::{Run, Scratch, skip, tool};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// The folder of installed packages, if it has this one.
fn packages_with(package: &str) -> Option<PathBuf> {
    let folder =
        Some(Path::new(ROOT).join("../../.ci/node_modules")).filter(|folder| folder.join(package).is_dir());
    folder.or_else(|| skip("the Node modules are not installed", "npm install --prefix .ci"))
}

impl Scratch {
    fn script(&self, name: &str) -> Option<Command> {
        let packages = packages_with("speedscope")?;
        let mut node = self.helper(tool("node")?);
        node.arg(Path::new(ROOT).join(name)).env("NODE_PATH", packages);
        Some(node)
    }

    /// Runs `tsc` or `esbuild`. Words are split at spaces.
    #[track_caller]
    pub fn compile_with(&self, compiler: &str, words: &str) -> Option<()> {
        tool("node")?;
        let compiler = packages_with("esbuild")?.join(".bin").join(compiler);
        self.helper(compiler).args(words.split_whitespace()).succeeds();
        Some(())
    }

    /// What `speedscope`, `devtools` or `firefox` makes of a file: each name's self and total, and what else it saw.
    #[track_caller]
    pub fn read_with(&self, reader: &str, file: &str) -> Option<(BTreeMap<String, [f64; 2]>, Value)> {
        let ran = self.script(&format!("readers/{reader}.js"))?.arg(file).succeeds();
        let (rows, rest): (Vec<(String, f64, f64)>, Value) = serde_json::from_str(&ran.stdout).expect("JSON");
        let mut sums = BTreeMap::<String, [f64; 2]>::new();
        for (name, own, total) in rows {
            let sum = sums.entry(name).or_default();
            *sum = [sum[0] + own, sum[1] + total];
        }
        Some((sums, rest))
    }

    /// Runs one of the scenarios in viewer/scenarios.js on a file or an address, and returns what it gives.
    #[track_caller]
    pub fn browse(&self, scenario: &str, page: &str, given: Value) -> Option<Value> {
        self.browse_with("chromium", scenario, page, given)
    }

    /// Runs a scenario that makes its own checks, in Chromium and in Firefox.
    #[track_caller]
    pub fn browse_in_both(&self, scenario: &str, page: &str) {
        for browser in ["chromium", "firefox-esr"] {
            self.browse_with(browser, scenario, page, Value::Null);
        }
    }

    #[track_caller]
    fn browse_with(&self, browser: &str, scenario: &str, page: &str, given: Value) -> Option<Value> {
        let url = if page.starts_with("http") {
            page.into()
        } else {
            format!("file://{}", self.path(page).display())
        };
        let mut driver = self.script("viewer/drive.js")?;
        driver.arg(tool(browser)?).args([scenario, &url, &given.to_string()]);
        let ran = driver.succeeds();
        Some(serde_json::from_str(&ran.stdout).expect("JSON"))
    }
}
