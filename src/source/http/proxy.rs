//! Which requests go through a proxy.

use std::net::IpAddr;

use ipnet::IpNet;
use reqwest::Proxy;
use url::{Host, Url};

use super::is_web;
use crate::source::credentials::Credentials;
use crate::source::error::{Result, SourceError};
use crate::source::guard;

const LOOPBACK: &str = "localhost,127.0.0.0/8,::1";

pub fn from_settings(credentials: &Credentials, forbid_local: bool) -> Result<Proxy> {
    let read = |keys: [&str; 2]| {
        let Some(text) = credentials.setting(&keys)? else { return Ok(None) };
        let text = if text.contains("://") { text } else { format!("http://{text}") };
        let url = Url::parse(&text).ok().filter(is_web).ok_or_else(|| {
            SourceError::config(format!("write {} as http://[USER:PASSWORD@]HOST:PORT", keys[0]))
        })?;
        if forbid_local {
            guard::check(&url)?;
        }
        Ok(Some(url))
    };
    let (secure, plain) = (read(["HTTPS_PROXY", "https_proxy"])?, read(["HTTP_PROXY", "http_proxy"])?);
    let excluded = credentials.setting(&["NO_PROXY", "no_proxy"])?.unwrap_or_default();
    Ok(Proxy::custom(move |url| {
        let proxy = if url.scheme() == "https" { &secure } else { &plain };
        proxy.clone().filter(|_| !bypasses_proxy(&excluded, url))
    }))
}

/// Whether a request goes straight to its host, given the value of `NO_PROXY`.
pub fn bypasses_proxy(no_proxy: &str, url: &Url) -> bool {
    is_excluded(LOOPBACK, url) || is_excluded(no_proxy, url)
}

/// Nodes' lists are written for the kubelet and containerd. So this takes Go's forms too, which reqwest does
/// not: `*.example.com`, and a port.
fn is_excluded(no_proxy: &str, url: &Url) -> bool {
    let mut entries = no_proxy.split(|c: char| c == ',' || c.is_whitespace());
    entries.any(|entry| {
        let (pattern, port) = split_port(entry);
        port.is_none_or(|port| Some(port) == url.port_or_known_default())
            && url.host().is_some_and(|host| matches(pattern, host))
    })
}

fn split_port(entry: &str) -> (&str, Option<u16>) {
    // An IPv6 address has a port only after its brackets.
    let parts = entry.rsplit_once(':').filter(|(host, _)| host.ends_with(']') || !host.contains(':'));
    parts.and_then(|(host, port)| Some((host, Some(port.parse().ok()?)))).unwrap_or((entry, None))
}

fn matches(pattern: &str, host: Host<&str>) -> bool {
    let address = match host {
        _ if pattern == "*" => return true,
        Host::Domain(name) => return matches_domain(&pattern.to_ascii_lowercase(), name),
        Host::Ipv4(address) => IpAddr::V4(address),
        Host::Ipv6(address) => IpAddr::V6(address),
    };
    pattern.trim_matches(['[', ']']).parse() == Ok(address)
        || pattern.parse::<IpNet>().is_ok_and(|network| network.contains(&address))
}

fn matches_domain(pattern: &str, name: &str) -> bool {
    let domain = pattern.strip_prefix("*.").unwrap_or(pattern).trim_matches('.');
    match name.trim_end_matches('.').strip_suffix(domain) {
        Some("") => !pattern.starts_with('*'),
        Some(subdomain) => subdomain.ends_with('.'),
        None => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_proxy_is_read_as_nodes_write_it() {
        for (no_proxy, url, expected) in [
            ("*.corp.example", "https://models.eu.corp.example", true),
            ("*.corp.example", "https://corp.example", false),
            ("*.Corp.Example:5000", "https://models.corp.example:5000", true),
            (".corp.example", "https://corp.example.", true),
            ("corp.example", "https://models.corp.example", true),
            ("corp.example", "https://megacorp.example", false),
            ("a, registry:5000", "http://registry:5000", true),
            ("registry:5000", "http://registry:5001", false),
            ("registry:443", "https://registry", true),
            ("10.0.0.5:9000", "http://10.0.0.5:9000", true),
            ("10.0.0.0/8", "http://10.1.2.3:9000", true),
            ("10.0.0.0/8", "http://11.1.2.3", false),
            ("[fd12::1]:5000", "http://[fd12::1]:5000", true),
            ("fd12::1", "http://[fd12::1]:5000", true),
            ("fd12::/16", "http://[fd12::7]", true),
            ("*", "http://10.0.0.5", true),
            (",, .", "https://models.example", false),
        ] {
            assert_eq!(is_excluded(no_proxy, &url.parse().unwrap()), expected, "{url} in {no_proxy}");
        }
    }
}
