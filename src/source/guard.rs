//! The rule for a server on the host network: a model's address may not lead to the node's own
//! loopback services or to a link-local address, where clouds hand out the node's credentials.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use url::{Host, Url};

use super::error::SourceError;

/// Amazon's instance and pod identity services, which lie outside IPv6's link-local range.
const AMAZON_SERVICES: [u16; 2] = [0xfd00, 0xec2];
const NAT64_PREFIX: [u16; 6] = [0x64, 0xff9b, 0, 0, 0, 0];

fn is_node_only(address: IpAddr) -> bool {
    // Connecting to 0.0.0.0 reaches loopback.
    let is_node_only_v4 = |v4: Ipv4Addr| v4.is_loopback() || v4.is_link_local() || v4.octets()[0] == 0;
    match address {
        IpAddr::V4(v4) => is_node_only_v4(v4),
        IpAddr::V6(v6) => {
            v6.is_unicast_link_local()
                || v6.segments().starts_with(&AMAZON_SERVICES)
                || embedded_v4(v6).is_some_and(is_node_only_v4)
        }
    }
}

/// `::` and `::1` come out as addresses in 0.0.0.0/8.
fn embedded_v4(v6: Ipv6Addr) -> Option<Ipv4Addr> {
    let [.., a, b, c, d] = v6.octets();
    v6.to_ipv4().or(v6.segments().starts_with(&NAT64_PREFIX).then_some(Ipv4Addr::new(a, b, c, d)))
}

pub fn names_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.to_canonical().is_loopback(),
        Some(Host::Domain(name)) => name.trim_end_matches('.').rsplit('.').next() == Some("localhost"),
        None => false,
    }
}

/// Whether a request to `url` would cross a network unencrypted. Names under `localhost` count as other
/// machines, since a resolver may send them anywhere.
pub fn is_cleartext(url: &Url) -> bool {
    let is_this_machine = match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        host => host == Some(Host::Domain("localhost")),
    };
    url.scheme() != "https" && !is_this_machine
}

/// Checks an IP address or `localhost` in a URL. [`Resolver`] checks other names.
pub fn check(url: &Url) -> Result<(), SourceError> {
    let is_forbidden = match url.host() {
        Some(Host::Ipv4(address)) => is_node_only(address.into()),
        Some(Host::Ipv6(address)) => is_node_only(address.into()),
        _ => names_loopback(url),
    };
    if is_forbidden { Err(refusal(url.host_str().unwrap_or_default())) } else { Ok(()) }
}

fn refusal(host: &str) -> SourceError {
    SourceError::config(format!(
        "{host} is a loopback or link-local address, which a server on the host network may not fetch \
         from; use an address of the source that other nodes can reach too"
    ))
}

/// Checks the same addresses that are then connected to, so that DNS cannot change its answer in between.
pub struct Resolver;

impl Resolve for Resolver {
    fn resolve(&self, name: Name) -> Resolving {
        Box::pin(async move {
            let mut addresses: Vec<_> = tokio::net::lookup_host((name.as_str(), 0)).await?.collect();
            addresses.retain(|address| !is_node_only(address.ip()));
            if addresses.is_empty() {
                return Err(refusal(name.as_str()).into());
            }
            Ok(Box::new(addresses.into_iter()) as Addrs)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_allowed(host: &str) -> bool {
        check(&format!("http://{host}/model.onnx").parse().unwrap()).is_ok()
    }

    #[test]
    fn every_spelling_of_a_local_address_is_refused() {
        let hosts = "127.0.0.1 127.9.9.9 127.1 2130706433 0x7f.1 0.0.0.0 169.254.169.254 LocalHost. a.localhost \
                     [::1] [::] [fe80::1] [::ffff:127.0.0.1] [::ffff:a9fe:a9fe] [64:ff9b::a9fe:a9fe] \
                     [fd00:ec2::254]";
        let allowed: Vec<_> = hosts.split_whitespace().filter(|host| is_allowed(host)).collect();
        assert_eq!(allowed, [""; 0]);
    }

    #[test]
    fn a_site_s_own_network_is_allowed() {
        for host in ["10.0.0.5", "192.168.1.2:8443", "[fd12::1]", "[2001:db8::1]", "localhost.example.com"] {
            assert!(is_allowed(host), "{host}");
        }
    }

    #[tokio::test]
    async fn a_name_is_judged_by_what_it_resolves_to() {
        let error = Resolver.resolve("localhost".parse().unwrap()).await.err().unwrap();
        assert!(error.to_string().contains("loopback or link-local"));
    }
}
