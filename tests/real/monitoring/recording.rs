//! Recording the exported series of a test, and running the example's alert rules on them.

use std::collections::BTreeMap;
use std::process::Command;
use std::time::Duration;

use metrics_exporter_prometheus::PrometheusBuilder;
use serde_json::{Value, json};

/// A second of a test stands for ten, so the tests' `stall.timeout.ms` is a tenth of the default.
const SPEED: u32 = 10;
pub(super) const STALL_TIMEOUT: Duration = Duration::from_secs(30 / SPEED as u64);

const FOLDER: &str = env!("CARGO_MANIFEST_DIR");

/// The page of each scrape.
pub(super) struct Recording(Vec<String>);

impl Recording {
    /// Scrapes once a second while `scene` runs, on this thread.
    pub(super) async fn of<T>(scene: impl Future<Output = T>) -> (Self, T) {
        let recorder = PrometheusBuilder::new().set_buckets(&[0.1]).unwrap().build_recorder();
        let (_installed, mut pages) = (metrics::set_default_local_recorder(&recorder), Vec::new());
        let scraping = async {
            loop {
                tokio::time::sleep(Duration::from_secs(1)).await;
                pages.push(recorder.handle().render());
            }
        };
        let outcome = tokio::select! {
            outcome = scene => outcome,
            never = scraping => never,
        };
        pages.push(recorder.handle().render());
        (Self(pages), outcome)
    }

    /// A series' value in each scrape, or `_`.
    fn series(&self) -> BTreeMap<&str, Vec<&str>> {
        let mut series = BTreeMap::new();
        for (index, page) in self.0.iter().enumerate() {
            let samples = page.lines().filter(|it| !it.starts_with('#'));
            for (name, value) in samples.filter_map(|it| it.rsplit_once(' ')) {
                series.entry(name).or_insert_with(|| vec!["_"; self.0.len()])[index] = value;
            }
        }
        series
    }

    /// Asserts that each of these alerts is firing at the end. A `cause` may follow its name and a
    /// space.
    pub(super) fn assert_firing(&self, alerts: &[&str]) {
        let count = |alert: &&str| {
            let (name, cause) = alert.split_once(' ').unwrap_or((alert, ""));
            let firing =
                format!(r#"ALERTS{{alertname="{name}",cause="{cause}",alertstate="firing"}}"#);
            (format!("count({firing}) > bool 0"), json!([{ "labels": "{}", "value": 1 }]))
        };
        self.evaluate(alerts.iter().map(count));
    }

    pub(super) fn assert_nothing_fired(&self) {
        self.evaluate([(r#"count_over_time(ALERTS{alertstate="firing"}[1d])"#.into(), json!([]))]);
    }

    /// Runs each query at the end, with the samples that it must give.
    pub(super) fn evaluate(&self, queries: impl IntoIterator<Item = (String, Value)>) {
        let (interval, end) = (format!("{SPEED}s"), SPEED as usize * (self.0.len() - 1));
        let input = |(series, values): (_, Vec<&str>)| json!({ "series": series, "values": values.join(" ") });
        let query = |(expr, samples)| json!({ "expr": expr, "eval_time": format!("{end}s"), "exp_samples": samples });
        // JSON is YAML.
        let tests = json!({
            "rule_files": [format!("{FOLDER}/examples/prometheus/alerts.yml")],
            "evaluation_interval": interval,
            "tests": [{
                "interval": interval,
                "input_series": Vec::from_iter(self.series().into_iter().map(input)),
                "promql_expr_test": Vec::from_iter(queries.into_iter().map(query)),
            }],
        });
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, tests.to_string()).unwrap();
        let mut promtool = Command::new(format!("{FOLDER}/scripts/promtool"));
        let output = promtool.args(["test", "rules"]).arg(file.path()).output().unwrap();
        let text =
            String::from_utf8_lossy(&output.stderr) + String::from_utf8_lossy(&output.stdout);
        assert!(output.status.success(), "{text}");
    }
}

/// The queries of the example's dashboard, as Grafana would send them.
pub(super) fn dashboard_queries() -> Vec<String> {
    let dashboard: Value =
        serde_json::from_str(include_str!("../../../examples/prometheus/dashboard.json")).unwrap();
    let panels = dashboard["panels"].as_array().unwrap().iter();
    let targets = panels.flat_map(|panel| panel["targets"].as_array().unwrap());
    let queries = targets.map(|target| target["expr"].as_str().unwrap());
    queries.map(|it| it.replace("$instance", ".*").replace("$__rate_interval", "1m")).collect()
}
