//! Docker's logins, and the challenges that registries put to them.

use std::collections::HashMap;
use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use base64::prelude::{BASE64_STANDARD, Engine};
use http::{HeaderValue, Method};
use serde::Deserialize;
use url::Url;

use crate::source::address::Reference;
use crate::source::credentials::{Credentials, read_text};
use crate::source::error::{Result, SourceError};
use crate::source::http::{self as client, Http};
use crate::source::names;

/// The user name that marks a password as an OAuth refresh token.
const TOKEN_USER: &str = "<token>";
const DOCKER_HUB_KEY: &str = "https://index.docker.io/v1/";

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Login {
    username: String,
    secret: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct DockerConfig {
    auths: HashMap<String, DockerEntry>,
    creds_store: Option<String>,
    cred_helpers: HashMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct DockerEntry {
    auth: String,
    username: String,
    password: String,
    identitytoken: String,
}

impl Login {
    pub fn new(username: &str, secret: &str) -> Self {
        Self { username: username.to_owned(), secret: secret.to_owned() }
    }

    pub fn find(credentials: &Credentials, reference: &Reference) -> Result<Option<Self>> {
        let is_user_s_own = credentials.is_environment();
        let mut text =
            credentials.document(&[".dockerconfigjson", "config.json"], &["REGISTRY_AUTH_FILE"])?;
        if text.is_none() && is_user_s_own {
            let folder = credentials.get(&["DOCKER_CONFIG"])?.map(PathBuf::from);
            let folder = folder.unwrap_or_else(|| std::env::home_dir().unwrap_or_default().join(".docker"));
            text = read_text(&folder.join("config.json"))?;
        }
        let Some(text) = text else {
            let secret = credentials.secret_only(&["password"])?.unwrap_or_default();
            return Ok(credentials.secret_only(&["username"])?.map(|username| Self { username, secret }));
        };
        // The parser's own message may quote a password.
        let config: DockerConfig = serde_json::from_str(&text).map_err(|error| {
            SourceError::config(format!("the Docker config is not valid at line {}", error.line()))
        })?;
        // A Secret never chooses a program to run.
        let helped = is_user_s_own.then(|| config.ask_helper(reference)).flatten();
        helped.map_or_else(|| config.login(reference), |login| Ok(Some(login)))
    }
}

impl DockerConfig {
    fn login(&self, reference: &Reference) -> Result<Option<Login>> {
        let matching =
            self.auths.iter().filter_map(|(key, entry)| Some((specificity(key, reference)?, key, entry)));
        let Some((_, _, entry)) = matching.max_by_key(|&(specificity, key, _)| (specificity, key)) else {
            return Ok(None);
        };
        let (username, secret) = if !entry.identitytoken.is_empty() {
            (TOKEN_USER.to_owned(), entry.identitytoken.clone())
        } else if entry.auth.is_empty() {
            (entry.username.clone(), entry.password.clone())
        } else {
            let pair =
                BASE64_STANDARD.decode(&entry.auth).ok().and_then(|bytes| String::from_utf8(bytes).ok());
            let pair = pair.as_deref().and_then(|pair| pair.trim_end_matches(['\r', '\n']).split_once(':'));
            let wrong =
                || SourceError::config("`auth` in the Docker config is not the Base64 of USER:PASSWORD");
            pair.map(|(user, password)| (user.to_owned(), password.to_owned())).ok_or_else(wrong)?
        };
        Ok((!username.is_empty()).then_some(Login { username, secret }))
    }

    /// A helper that fails holds no login, and the repository may well be public.
    fn ask_helper(&self, reference: &Reference) -> Option<Login> {
        let server = if reference.is_on_docker_hub() { DOCKER_HUB_KEY } else { &reference.registry };
        let helper = self.cred_helpers.get(server).or(self.creds_store.as_ref())?;
        let mut command = Command::new(format!("docker-credential-{helper}"));
        command.arg("get").stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut child = command.spawn().ok()?;
        let asked = child.stdin.take().map(|mut input| input.write_all(server.as_bytes()));
        let answer = child.wait_with_output().ok()?;
        asked?.ok()?;
        serde_json::from_slice(&answer.stdout).ok()
    }
}

/// How closely a key of `auths` fits, if at all. As for the kubelet, a key may have a scheme, a
/// path, and `*` for a label of the host.
fn specificity(key: &str, reference: &Reference) -> Option<(usize, bool)> {
    let key = key.split_once("://").map_or(key, |(_, rest)| rest).trim_end_matches('/');
    let (host, path) = key.split_once('/').unwrap_or((key, ""));
    let path = if matches!(path, "v1" | "v2") { "" } else { path };
    let host = Reference::canonical_registry(host);
    let (pattern, labels): (Vec<_>, Vec<_>) =
        (host.split('.').collect(), reference.registry.split('.').collect());
    let host_fits = pattern.len() == labels.len()
        && pattern
            .iter()
            .zip(labels)
            .all(|(&part, label)| part == label || (part == "*" && !label.contains(':')));
    let path_fits = path == reference.repository || names::inside(path, &reference.repository).is_some();
    (host_fits && path_fits).then_some((path.len(), !host.contains('*')))
}

#[derive(Clone, Debug, PartialEq)]
pub enum Challenge {
    Basic,
    Bearer { realm: String, service: Option<String> },
}

#[derive(Deserialize)]
struct Grant {
    token: Option<String>,
    access_token: Option<String>,
}

impl Challenge {
    pub fn parse(offer: &str) -> Option<Self> {
        let (scheme, parameters) = offer.split_once(' ').unwrap_or((offer, ""));
        let parameter = |name: &str| {
            let mut in_quotes = false;
            let mut pairs = parameters.split(|c| {
                in_quotes ^= c == '"';
                c == ',' && !in_quotes
            });
            pairs.find_map(|pair| {
                let (key, value) = pair.split_once('=')?;
                key.trim().eq_ignore_ascii_case(name).then(|| value.trim().trim_matches('"').to_owned())
            })
        };
        match scheme.to_ascii_lowercase().as_str() {
            "basic" => Some(Self::Basic),
            "bearer" => Some(Self::Bearer { realm: parameter("realm")?, service: parameter("service") }),
            _ => None,
        }
    }

    /// The `Authorization` header that lets `login`, or anyone, pull from `repository`.
    pub async fn answer(
        &self,
        http: &Http,
        registry: &Url,
        repository: &str,
        login: Option<&Login>,
    ) -> Result<Option<HeaderValue>> {
        let basic = login.map(|login| client::basic(&login.username, &login.secret)).transpose()?;
        let Self::Bearer { realm, service } = self else { return Ok(basic) };
        let mut url = client::referral(registry, realm)?;
        let scope = format!("repository:{repository}:pull");
        let mut fields = vec![("scope", scope.as_str())];
        fields.extend(service.as_deref().map(|service| ("service", service)));
        let request = match login.filter(|login| login.username == TOKEN_USER) {
            Some(login) => {
                fields.extend([("grant_type", "refresh_token"), ("client_id", "modelet")]);
                fields.push(("refresh_token", &login.secret));
                client::form(url, &fields)
            }
            None => {
                url.query_pairs_mut().extend_pairs(fields);
                client::request(Method::GET, url, basic.as_ref())
            }
        };
        let grant: Grant = client::json(client::successful(http.send(request).await?)?).await?;
        let token = [grant.token, grant.access_token].into_iter().flatten().find(|token| !token.is_empty());
        token.as_deref().map(client::bearer).transpose()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_login_goes_only_to_the_registry_that_it_is_for() {
        for (key, address, fits) in [
            ("https://index.docker.io/v1/", "docker.io/team/m", true),
            ("https://Registry.example.com", "registry.example.com/m", true),
            ("*.example.com", "eu.example.com/m", true),
            ("example.com/team", "example.com/team/m", true),
            ("example.com/team", "example.com/teams/m", false),
            ("example.com", "example.com:5000/m", false),
            ("example.com", "example.com.evil.test/m", false),
            ("*.example.com", "example.com/m", false),
        ] {
            let reference = Reference::parse(address).unwrap();
            assert_eq!(specificity(key, &reference).is_some(), fits, "{key} for {address}");
        }
    }

    #[test]
    fn a_challenge_may_have_commas_inside_quotes() {
        let offer = r#"bearer scope="repository:m:pull,service=x", Realm="https://a/t?b=c",service=hub"#;
        let expected = Challenge::Bearer { realm: "https://a/t?b=c".into(), service: Some("hub".into()) };
        assert_eq!(Challenge::parse(offer), Some(expected));
    }
}
