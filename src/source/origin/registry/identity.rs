//! Exchanges the pod's cloud identity for a login to that cloud's registry.

use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::header;
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey, AwsAuthorizer};
use object_store::gcp::GoogleCloudStorageBuilder;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use url::Url;

use super::login::Login;
use crate::source::address::is_label;
use crate::source::credentials::{Credentials, read_text};
use crate::source::error::{Result, SourceError};
use crate::source::http::{self as client, Http};
use crate::source::origin::bucket::{Transport, failure, no_retries};

/// The domains of ECR's registries, each with the domain of its API. Those that differ also speak IPv6.
const AMAZON_DOMAINS: [(&str, &str); 5] = [
    ("amazonaws.com", "amazonaws.com"),
    ("amazonaws.com.cn", "amazonaws.com.cn"),
    ("amazonaws.eu", "amazonaws.eu"),
    ("on.aws", "api.aws"),
    ("on.amazonwebservices.com.cn", "api.amazonwebservices.com.cn"),
];
const AZURE_DOMAINS: [&str; 3] = [".azurecr.io", ".azurecr.cn", ".azurecr.us"];
/// A token with this scope opens registries and nothing else in Azure.
const AZURE_SCOPE: &str = "https://containerregistry.azure.net/.default";
const AZURE_USER: &str = "00000000-0000-0000-0000-000000000000";
const GOOGLE_USER: &str = "oauth2accesstoken";
/// object_store finds a cloud's credentials only on the way to a bucket. This one is never asked for.
const NO_BUCKET: &str = "unused";

/// A registry that belongs to a cloud. No other host is ever given the pod's identity.
#[derive(Debug, PartialEq)]
pub enum CloudRegistry {
    Amazon { region: String, api_host: String, token_host: String },
    Google,
    Azure { host: String },
}

impl CloudRegistry {
    pub fn at(host: &str) -> Option<Self> {
        let host = host.strip_suffix(":443").unwrap_or(host);
        if !is_label(host) {
            None
        } else if host == "gcr.io" || host.ends_with(".gcr.io") || host.ends_with("-docker.pkg.dev") {
            Some(Self::Google)
        } else if AZURE_DOMAINS.iter().any(|domain| host.ends_with(domain)) {
            Some(Self::Azure { host: host.to_owned() })
        } else {
            Self::amazon(host)
        }
    }

    /// `ACCOUNT.dkr.ecr.REGION.amazonaws.com`, or `ACCOUNT.dkr-ecr.REGION.on.aws`.
    fn amazon(host: &str) -> Option<Self> {
        let (account, rest) = host.split_once('.')?;
        let (service, rest) = rest.strip_prefix("dkr")?.strip_prefix(['.', '-'])?.split_once('.')?;
        let (region, domain) = rest.split_once('.')?;
        let (_, api_domain) = AMAZON_DOMAINS.into_iter().find(|&(own, _)| own == domain)?;
        // Anyone may name a bucket so that its host begins like a registry's, but its "region" is then `s3`.
        let is_registry = account.bytes().all(|byte| byte.is_ascii_digit())
            && matches!(service, "ecr" | "ecr-fips")
            && !region.starts_with("s3");
        let prefix = if api_domain == domain { "api." } else { "" };
        is_registry.then(|| Self::Amazon {
            region: region.to_owned(),
            api_host: format!("{prefix}{service}.{region}.{api_domain}"),
            token_host: format!("sts.{region}.{api_domain}"),
        })
    }

    /// A new login. Each lasts some hours.
    pub async fn log_in(&self, http: &Http) -> Result<Login> {
        let login = match self {
            Self::Amazon { region, api_host, token_host } => amazon(http, region, api_host, token_host).await,
            Self::Google => google(http).await,
            Self::Azure { host } => azure(http, host).await,
        };
        login.map_err(|error| {
            // Identity services refuse with 400 and 404 as well.
            let error = if error.is_transient() { error } else { SourceError::denied(error) };
            error.with_advice("workloadIdentity got no login from the cloud")
        })
    }
}

async fn amazon(http: &Http, region: &str, api_host: &str, token_host: &str) -> Result<Login> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Answer {
        authorization_data: Vec<Grant>,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Grant {
        authorization_token: String,
    }

    let mut builder = AmazonS3Builder::from_env().with_region(region).with_bucket_name(NO_BUCKET);
    if builder.get_config_value(&AmazonS3ConfigKey::StsEndpoint).is_none() {
        builder = builder.with_config(AmazonS3ConfigKey::StsEndpoint, format!("https://{token_host}"));
    }
    let transport = Transport::new(http.clone(), false);
    let store = builder.with_retry(no_retries()).with_http_connector(transport.clone()).build();
    let keys = store.map_err(failure)?.credentials().get_credential().await.map_err(failure)?;

    let mut request = http::Request::post(format!("https://{api_host}/"))
        .header(header::CONTENT_TYPE, "application/x-amz-json-1.1")
        .header("x-amz-target", "AmazonEC2ContainerRegistry_V20150921.GetAuthorizationToken")
        .body(String::from("{}").into())
        .map_err(SourceError::config)?;
    AwsAuthorizer::new(&keys, "ecr", region).try_authorize(&mut request, None).map_err(failure)?;
    let answer: Answer = client::json(transport.send(request).await?).await?;
    let pair = answer
        .authorization_data
        .first()
        .and_then(|grant| String::from_utf8(BASE64_STANDARD.decode(&grant.authorization_token).ok()?).ok());
    let login = pair.as_deref().and_then(|pair| pair.split_once(':'));
    let (user, password) =
        login.ok_or_else(|| SourceError::unavailable(format!("{api_host} sent no login")))?;
    Ok(Login::new(user, password))
}

async fn google(http: &Http) -> Result<Login> {
    let builder = GoogleCloudStorageBuilder::new().with_bucket_name(NO_BUCKET).with_retry(no_retries());
    let store = builder.with_http_connector(Transport::new(http.clone(), false)).build();
    let token = store.map_err(failure)?.credentials().get_credential().await.map_err(failure)?;
    Ok(Login::new(GOOGLE_USER, &token.bearer))
}

/// object_store cannot help here, because its Azure tokens are for storage only.
async fn azure(http: &Http, host: &str) -> Result<Login> {
    #[derive(Deserialize)]
    struct Entra {
        access_token: String,
    }
    #[derive(Deserialize)]
    struct Exchanged {
        refresh_token: String,
    }

    // Azure's webhook sets these. They are never taken from a Secret, which could name any file in the pod.
    let variable = |name: &str| {
        Credentials::Environment
            .get(&[name])?
            .ok_or_else(|| SourceError::denied(format!("{name} is not set")))
    };
    let file = variable("AZURE_FEDERATED_TOKEN_FILE")?;
    let (client_id, tenant) = (variable("AZURE_CLIENT_ID")?, variable("AZURE_TENANT_ID")?);
    let authority =
        variable("AZURE_AUTHORITY_HOST").unwrap_or("https://login.microsoftonline.com".to_owned());
    // The kubelet replaces this token every hour.
    let assertion = read_text(Path::new(&file))?;
    let assertion = assertion.ok_or_else(|| SourceError::denied(format!("{file} is missing or empty")))?;

    let fields = [
        ("grant_type", "client_credentials"),
        ("client_id", &client_id),
        ("client_assertion_type", "urn:ietf:params:oauth:client-assertion-type:jwt-bearer"),
        ("client_assertion", &assertion),
        ("scope", AZURE_SCOPE),
    ];
    let url = format!("{}/{tenant}/oauth2/v2.0/token", authority.trim_end_matches('/'));
    let Entra { access_token } = post(http, &url, &fields).await?;
    let fields = [
        ("grant_type", "access_token"),
        ("service", host),
        ("tenant", &tenant),
        ("access_token", &access_token),
    ];
    let Exchanged { refresh_token } = post(http, &format!("https://{host}/oauth2/exchange"), &fields).await?;
    Ok(Login::new(AZURE_USER, &refresh_token))
}

async fn post<T: DeserializeOwned>(http: &Http, url: &str, fields: &[(&str, &str)]) -> Result<T> {
    let url = Url::parse(url).map_err(|error| SourceError::config(format!("{url} is not valid: {error}")))?;
    client::json(client::successful(http.send(client::form(url, fields)).await?)?).await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_ecr_host_names_its_api() {
        for (host, expected) in [
            ("123456789012.dkr.ecr.eu-west-1.amazonaws.com", "api.ecr.eu-west-1.amazonaws.com"),
            ("123456789012.dkr.ecr-fips.us-east-1.amazonaws.com:443", "api.ecr-fips.us-east-1.amazonaws.com"),
            ("123456789012.dkr.ecr.cn-north-1.amazonaws.com.cn", "api.ecr.cn-north-1.amazonaws.com.cn"),
            ("123456789012.dkr-ecr.us-west-2.on.aws", "ecr.us-west-2.api.aws"),
        ] {
            let Some(CloudRegistry::Amazon { api_host, .. }) = CloudRegistry::at(host) else {
                panic!("{host}")
            };
            assert_eq!(api_host, expected);
        }
    }

    #[test]
    fn a_host_that_only_looks_like_a_cloud_s_gets_no_identity() {
        for host in [
            "123456789012.dkr.ecr.eu-west-1.amazonaws.com.example.test",
            "123456789012.dkr.ecr.s3.amazonaws.com",
            "123456789012.dkr.ecr.s3-us-west-2.amazonaws.com",
            "notgcr.io",
            "example.test#.gcr.io",
            "example.test?.azurecr.io",
            "team.azurecr.io.example.test",
            "docker.io",
        ] {
            assert_eq!(CloudRegistry::at(host), None, "{host}");
        }
    }
}
