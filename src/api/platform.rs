//! Where a platform cannot run the pods, and what its administrator can do about that.

use std::collections::BTreeMap;

use super::{Cause, reason};

const OS_LABEL: &str = "kubernetes.io/os";
const ARCHITECTURE_LABEL: &str = "kubernetes.io/arch";
const INSTANCE_TYPE_LABEL: &str = "node.kubernetes.io/instance-type";

/// Karpenter puts this on a node that it is about to delete.
pub const KARPENTER_TAINT: &str = "karpenter.sh/disrupted";

const WRONG_ARCHITECTURE: &str = "the image was not built for this node's architecture; an administrator can \
    list those that it was built for in the chart's image.architectures";

/// Words by which a platform's refusal is known, each with its remedy.
const REMEDIES: [(&str, &str); 5] = [
    // The kernel, containerd and CRI-O
    ("exec format error", WRONG_ARCHITECTURE),
    ("no match for platform", WRONG_ARCHITECTURE),
    ("no image found in image index for architecture", WRONG_ARCHITECTURE),
    // GKE
    (
        "insufficient quota to match these scopes",
        "an administrator can allow this priority class with a ResourceQuota in the namespace, or you can \
         remove pod.priorityClassName",
    ),
    ("denied by autogke-", "GKE Autopilot does not let modelet choose nodes; use a Standard cluster"),
];

/// From Kubernetes 1.35, a pod without a pull secret may not use an image that was pulled with one.
pub const STATIC_POD_PULL_REMEDY: &str = "a static pod has no pull secret, so for a private image an \
    administrator must put the registry's login in /var/lib/kubelet/config.json on the node, or set the \
    kubelet's imagePullCredentialsVerificationPolicy to NeverVerify";

/// Why the image cannot run on a node with these labels. No taint keeps pods off such nodes. With no
/// `architectures`, the image is taken to suit them all.
pub fn why_unsupported(labels: &BTreeMap<String, String>, architectures: &[String]) -> Option<Cause> {
    let message = match (labels.get(OS_LABEL), labels.get(ARCHITECTURE_LABEL)) {
        (Some(os), _) if os != "linux" => format!("the node runs {os}, and the image needs Linux"),
        (_, Some(architecture)) if !architectures.is_empty() && !architectures.contains(architecture) => {
            format!(
                "the node is {architecture}, and the chart's image.architectures has only {}",
                architectures.join(", ")
            )
        }
        _ => return None,
    };
    Some(Cause::new(reason::UNSUPPORTED_PLATFORM, message))
}

/// Those of a node's labels that say what kind of machine it is.
pub fn machine_labels(labels: &BTreeMap<String, String>) -> BTreeMap<String, String> {
    [OS_LABEL, ARCHITECTURE_LABEL, INSTANCE_TYPE_LABEL]
        .into_iter()
        .filter_map(|key| Some((key.to_owned(), labels.get(key)?.clone())))
        .collect()
}

/// Adds the remedy to a message that is a known refusal. The remedy goes first, because long messages are
/// cut.
pub fn with_remedy(message: String) -> String {
    let lowercase = message.to_lowercase();
    match REMEDIES.iter().find(|(words, _)| lowercase.contains(words)) {
        Some((_, remedy)) => format!("{remedy}: {message}"),
        None => message,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_platforms_own_words_get_their_remedy() {
        for (message, remedy) in [
            ("exec /usr/local/bin/modelet: exec format error", "image.architectures"),
            ("exec container process `/usr/local/bin/modelet`: Exec format error", "image.architectures"),
            ("failed to pull and unpack image: no match for platform in manifest", "image.architectures"),
            (
                "Error creating: insufficient quota to match these scopes: [{PriorityClass In [system-node-critical]}]",
                "ResourceQuota",
            ),
            (r#"{"[denied by autogke-node-affinity-selector-limitation]": []}"#, "Standard cluster"),
        ] {
            let explained = with_remedy(message.into());
            assert!(explained.contains(remedy) && explained.ends_with(message), "{explained}");
        }
        assert_eq!(with_remedy("exceeded quota".into()), "exceeded quota");
    }
}
