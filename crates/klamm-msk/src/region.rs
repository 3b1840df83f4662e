//! The region that a signature is for, which must be the cluster's.

use aws_config::Region;
use aws_config::default_provider::region::DefaultRegionChain;
use klamm::{BoxError, BrokerAddress};

pub(crate) async fn of_cluster(servers: &[BrokerAddress]) -> Result<Region, BoxError> {
    if let Some(region) = servers.iter().find_map(|server| in_name(server.host())) {
        return Ok(region);
    }
    let configured = DefaultRegionChain::builder().build().region().await;
    configured.ok_or_else(|| {
        "bootstrap.servers has no name of MSK's: set AWS_REGION to the cluster's region".into()
    })
}

fn in_name(host: &str) -> Option<Region> {
    const DOMAINS: [&str; 4] = [".amazonaws.com", ".amazonaws.com.cn", ".api.aws", ".on.aws"];
    let host = host.trim_end_matches('.').to_ascii_lowercase();
    let name = DOMAINS.iter().find_map(|domain| host.strip_suffix(domain))?;
    // A load balancer before the brokers has `elb` on either side of its region.
    let is_region = |label: &&str| {
        label.matches('-').count() >= 2 && label.ends_with(|c: char| c.is_ascii_digit())
    };
    name.rsplit('.').take(2).find(is_region).map(|label| Region::new(label.to_owned()))
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_names_of_aws_tell_a_region() {
        let cases = [
            ("b-1.my-app-2.a1.c2.kafka.eu-west-1.amazonaws.com", Some("eu-west-1")),
            ("BOOT-X.c1.kafka-serverless.US-GOV-WEST-1.amazonaws.com.", Some("us-gov-west-1")),
            ("b-1.a.c1.kafka.cn-north-1.amazonaws.com.cn", Some("cn-north-1")),
            ("front-a-1.elb.us-east-2.amazonaws.com", Some("us-east-2")),
            ("kafka.my-cluster-1.example.com", None),
            ("localhost", None),
        ];
        for (host, expected) in cases {
            assert_eq!(super::in_name(host).as_ref().map(AsRef::as_ref), expected, "{host}");
        }
    }
}
