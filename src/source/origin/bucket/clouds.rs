//! Each cloud's names for its keys and endpoints.
//!
//! Keys are picked one by one, because object_store's full set would let a Secret name files in
//! the pod. With no key, requests go unsigned: left to itself the library would ask the cloud's
//! metadata address, which only `workloadIdentity` allows.

use object_store::ObjectStore;
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::azure::{AzureConfigKey, MicrosoftAzureBuilder};
use object_store::gcp::GoogleCloudStorageBuilder;
use url::Url;

use super::transport::{Transport, no_retries};
use crate::source::address::{BucketPath, Cloud};
use crate::source::credentials::Credentials;
use crate::source::error::{Result, SourceError};

pub fn open(
    place: &BucketPath,
    credentials: &Credentials,
    transport: Transport,
    workload_identity: bool,
) -> Result<Box<dyn ObjectStore>> {
    let bucket = &place.bucket;
    let once = no_retries();
    // The library's own message may quote a key.
    let invalid = |keys: &str| SourceError::config(format!("the credentials are not valid; check {keys}"));
    Ok(match place.cloud {
        Cloud::Amazon => {
            let mut builder = amazon(credentials, bucket, workload_identity)?.with_bucket_name(bucket);
            if let Some(region) = transport.named_region() {
                builder = builder.with_region(region);
            }
            let store = builder.with_retry(once).with_http_connector(transport).build();
            Box::new(store.map_err(|_| invalid("AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"))?)
        }
        Cloud::Google => {
            let builder = google(credentials, workload_identity)?.with_bucket_name(bucket);
            let store = builder.with_retry(once).with_http_connector(transport).build();
            Box::new(store.map_err(|_| invalid("that they are a service account's key in JSON"))?)
        }
        Cloud::Azure => {
            let builder = azure(credentials, workload_identity)?.with_container_name(bucket);
            let store = builder.with_retry(once).with_http_connector(transport).build();
            Box::new(store.map_err(|_| invalid("the account's key or SAS token"))?)
        }
    })
}

fn text(endpoint: &Url) -> String {
    endpoint.as_str().trim_end_matches('/').to_owned()
}

fn amazon(credentials: &Credentials, bucket: &str, workload_identity: bool) -> Result<AmazonS3Builder> {
    let mut builder = if workload_identity { AmazonS3Builder::from_env() } else { AmazonS3Builder::new() };
    // The spelling is KServe's.
    let in_host = credentials.get(&["S3_USER_VIRTUAL_BUCKET"])?;
    let in_host = in_host.is_some_and(|value| value.eq_ignore_ascii_case("true") || value == "1");
    builder = builder.with_virtual_hosted_style_request(in_host);
    if let Some(endpoint) =
        credentials.endpoint(&["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT", "S3_ENDPOINT"])?
    {
        let label = if in_host { format!("{bucket}.") } else { String::new() };
        let endpoint = text(&endpoint).replacen("://", &format!("://{label}"), 1);
        builder = builder.with_config(AmazonS3ConfigKey::S3Endpoint, endpoint);
    }
    if let Some(region) = credentials.label(&["AWS_REGION", "AWS_DEFAULT_REGION"])? {
        builder = builder.with_region(region);
    }
    if let Some(token) = credentials.token(&["AWS_SESSION_TOKEN"])? {
        builder = builder.with_token(token);
    }
    let id = credentials.token(&["AWS_ACCESS_KEY_ID", "awsAccessKeyID"])?;
    match (id, credentials.token(&["AWS_SECRET_ACCESS_KEY", "awsSecretAccessKey"])?) {
        (Some(id), Some(secret)) => Ok(builder.with_access_key_id(id).with_secret_access_key(secret)),
        (None, None) => Ok(builder.with_skip_signature(!workload_identity)),
        _ => Err(SourceError::config("AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY must be set together")),
    }
}

fn google(credentials: &Credentials, workload_identity: bool) -> Result<GoogleCloudStorageBuilder> {
    let mut builder = GoogleCloudStorageBuilder::new();
    if let Some(endpoint) = credentials.endpoint(&["GOOGLE_BASE_URL", "STORAGE_EMULATOR_HOST"])? {
        builder = builder.with_base_url(&text(&endpoint));
    }
    if let Some(token) = credentials.token(&["GOOGLE_OAUTH_ACCESS_TOKEN"])? {
        return Ok(builder.with_bearer_token(token));
    }
    const VARIABLE: &str = "GOOGLE_APPLICATION_CREDENTIALS";
    let keys = ["gcloud-application-credentials.json", "key.json", VARIABLE];
    Ok(match (credentials, credentials.document(&keys, &[VARIABLE])?) {
        // By its path, a user's own login from gcloud works as well as a service account's key.
        (Credentials::Environment, Some(_)) => {
            builder.with_application_credentials(credentials.get(&[VARIABLE])?.unwrap_or_default())
        }
        (_, Some(key)) => builder.with_service_account_key(key),
        (_, None) if workload_identity => builder,
        // Any token stops the library from looking for gcloud's own files.
        (_, None) => builder.with_bearer_token("").with_skip_signature(true),
    })
}

fn azure(credentials: &Credentials, workload_identity: bool) -> Result<MicrosoftAzureBuilder> {
    let connection = credentials.get(&["AZURE_STORAGE_CONNECTION_STRING"])?.unwrap_or_default();
    let field = |name: &str| {
        let mut fields = connection.split(';').filter_map(|part| part.split_once('='));
        let (_, value) = fields.find(|(key, _)| key.trim().eq_ignore_ascii_case(name))?;
        Some(value.trim().to_owned())
    };

    let account = credentials.label(&[
        "AZURE_STORAGE_ACCOUNT_NAME",
        "AZURE_STORAGE_ACCOUNT",
        "azurestorageaccountname",
    ])?;
    let account =
        account.or(field("AccountName")).filter(|name| name.chars().all(|c| c.is_ascii_alphanumeric()));
    let endpoint = credentials.endpoint(&["AZURE_STORAGE_ENDPOINT"])?.as_ref().map(text);
    let of_suffix = account.as_ref().zip(field("EndpointSuffix"));
    let endpoint = endpoint
        .or(field("BlobEndpoint").map(|url| url.trim_end_matches('/').to_owned()))
        .or(of_suffix.map(|(account, suffix)| format!("https://{account}.blob.{suffix}")));
    let key = [
        "AZURE_STORAGE_ACCOUNT_KEY",
        "AZURE_STORAGE_ACCESS_KEY",
        "AZURE_STORAGE_KEY",
        "azurestorageaccountkey",
    ];
    let secrets = [
        (AzureConfigKey::AccessKey, credentials.get(&key)?.or(field("AccountKey"))),
        (
            AzureConfigKey::SasKey,
            credentials.token(&["AZURE_STORAGE_SAS_TOKEN"])?.or(field("SharedAccessSignature")),
        ),
        (AzureConfigKey::ClientSecret, credentials.get(&["AZURE_CLIENT_SECRET"])?),
    ];
    let client = [
        (AzureConfigKey::ClientId, credentials.label(&["AZURE_CLIENT_ID"])?),
        (AzureConfigKey::AuthorityId, credentials.label(&["AZURE_TENANT_ID"])?),
    ];
    let kind = match secrets.iter().find(|(_, value)| value.is_some()) {
        Some((AzureConfigKey::AccessKey, _)) => "access_key",
        Some((AzureConfigKey::SasKey, _)) => "sas_token",
        Some(_) => "client_secret",
        None => "auto",
    };
    let account = match account {
        Some(account) => account,
        // The name serves only to find the endpoint and to sign with a key. A SAS connection string has none.
        None if endpoint.is_some() && kind != "access_key" => String::new(),
        None => {
            return Err(SourceError::config(
                "az:// needs AZURE_STORAGE_ACCOUNT_NAME, or a connection string with an AccountName, or one with \
                 a BlobEndpoint and a SharedAccessSignature",
            ));
        }
    };
    let builder =
        if workload_identity { MicrosoftAzureBuilder::from_env() } else { MicrosoftAzureBuilder::new() };
    let builder = builder
        .with_account(account)
        .with_credential_type(kind)
        .with_skip_signature(kind == "auto" && !workload_identity);
    let endpoint = (AzureConfigKey::Endpoint, endpoint);
    let given =
        secrets.into_iter().chain(client).chain([endpoint]).filter_map(|(key, value)| Some((key, value?)));
    Ok(given.fold(builder, |builder, (key, value)| builder.with_config(key, value)))
}
