//! Which proxy leads to the API server. A command that works with kubectl must work here too, and kube's
//! own choice differs: it sends loopback to the proxy, needs a scheme, and lets `NO_PROXY` overrule the
//! kubeconfig.

use std::env;

use http::Uri;
use url::Url;

use crate::source;

const NO_PROXY: [&str; 2] = ["NO_PROXY", "no_proxy"];

/// The address is left out, since it may hold a password.
#[derive(Debug, thiserror::Error)]
#[error(
    "write HTTPS_PROXY, or the kubeconfig's proxy-url, as [http|https|socks5]://[USER:PASSWORD@]HOST:PORT"
)]
pub struct BadProxy;

/// Removes the empty entries that `NO_PROXY=$NO_PROXY,more` leaves. With one, kube loads no kubeconfig.
///
/// # Safety
/// No other thread may be running, since this writes to the environment.
pub unsafe fn tidy_no_proxy() {
    for name in NO_PROXY {
        let Ok(list) = env::var(name) else { continue };
        let entries: Vec<_> = list.split([',', ' ']).filter(|entry| !entry.is_empty()).collect();
        // SAFETY: the caller promises that nothing else can be reading the environment.
        unsafe { env::set_var(name, entries.join(",")) }
    }
}

pub fn choose(
    server: &Uri,
    from_kubeconfig: Option<String>,
    variable: impl Fn(&str) -> Option<String>,
) -> Result<Option<Uri>, BadProxy> {
    let is_set = |value: &String| !value.is_empty();
    let first_of = |names: [&str; 2]| names.into_iter().filter_map(&variable).find(is_set);
    let is_proxied = Url::parse(&server.to_string()).is_ok_and(|url| {
        url.scheme() == "https" && !source::bypasses_proxy(&first_of(NO_PROXY).unwrap_or_default(), &url)
    });
    let from_environment = first_of(["HTTPS_PROXY", "https_proxy"]).filter(|_| is_proxied);
    let Some(proxy) = from_kubeconfig.filter(is_set).or(from_environment) else { return Ok(None) };
    let proxy = if proxy.contains("://") { proxy } else { format!("http://{proxy}") };
    let is_known = |uri: &Uri| matches!(uri.scheme_str(), Some("http" | "https" | "socks5" | "socks5h"));
    proxy.parse().ok().filter(is_known).map(Some).ok_or(BadProxy)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_proxy_is_the_one_that_kubectl_would_use() {
        for (server, from_kubeconfig, expected) in [
            ("https://api.example", None, Some("http://proxy:3128/")),
            ("https://api.corp.example:6443", None, None),
            ("https://10.1.2.3:6443", None, None),
            ("https://localhost:6443", None, None),
            ("http://api.example", None, None),
            ("https://api.corp.example", Some("socks5://jump:1080"), Some("socks5://jump:1080/")),
        ] {
            let variable = |name: &str| match name {
                "https_proxy" => Some("proxy:3128".into()),
                "NO_PROXY" => Some("corp.example,10.0.0.0/8".into()),
                _ => None,
            };
            let chosen = choose(&server.parse().unwrap(), from_kubeconfig.map(String::from), variable);
            assert_eq!(chosen.unwrap().map(|uri| uri.to_string()).as_deref(), expected, "{server}");
        }
    }
}
