//! The scripts that check our output with other people's readers, and with a browser.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;

use serde_json::Value;

use crate::{Run, Scratch, skip, tool};

impl Scratch {
    fn script(&self, name: &str) -> Option<Command> {
        let root = Path::new(env!("CARGO_MANIFEST_DIR"));
        let packages =
            Some(root.join("../../.ci/node_modules")).filter(|folder| folder.join("speedscope").is_dir());
        let packages =
            packages.or_else(|| skip("the Node modules are not installed", "npm install --prefix .ci"))?;
        let mut node = self.helper(tool("node")?);
        node.arg(root.join(name)).env("NODE_PATH", packages);
        Some(node)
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
        let url = if page.starts_with("http") {
            page.into()
        } else {
            format!("file://{}", self.path(page).display())
        };
        let mut driver = self.script("viewer/drive.js")?;
        driver.arg(tool("chromium")?).args([scenario, &url, &given.to_string()]);
        let ran = driver.succeeds();
        Some(serde_json::from_str(&ran.stdout).expect("JSON"))
    }
}
