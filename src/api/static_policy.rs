//! What the administrator allows static pods to do. The operator checks this to explain a refusal early.
//! The agent checks it again, because it does not trust that anyone else has.

use super::{Cause, PodSettings, reason};

#[derive(Clone, Debug, Default, clap::Args)]
pub struct StaticPolicy {
    /// A namespace that may have static pods. May be repeated.
    #[arg(long = "static-namespace", value_name = "NAMESPACE")]
    pub namespaces: Vec<String>,
    /// A Secret, in those namespaces, that agents may put on their nodes' disks. May be repeated.
    #[arg(long = "static-secret-name", value_name = "NAME")]
    pub secret_names: Vec<String>,
    /// The key of a label that a static pod may have. May be repeated.
    #[arg(long = "static-label-key", value_name = "KEY")]
    pub label_keys: Vec<String>,
    /// The key of an annotation that a static pod may have. May be repeated.
    #[arg(long = "static-annotation-key", value_name = "KEY")]
    pub annotation_keys: Vec<String>,
    /// A priority class that a static pod may have. May be repeated.
    #[arg(long = "static-priority-class-name", value_name = "NAME")]
    pub priority_class_names: Vec<String>,
    /// The lowest host port that a static pod may take.
    #[arg(long = "static-port-min", value_name = "PORT", default_value_t = 1024)]
    pub port_min: i32,
    /// The highest host port that a static pod may take.
    #[arg(long = "static-port-max", value_name = "PORT", default_value_t = 29999)]
    pub port_max: i32,
}

impl StaticPolicy {
    pub fn check_namespace(&self, namespace: &str) -> Result<(), Cause> {
        allow(self.namespaces.iter().any(|allowed| allowed == namespace), || {
            format!(
                "static pods are off in this namespace; an administrator can add {namespace} to the chart's \
                 staticPods.namespaces"
            )
        })
    }

    pub fn check_secret(&self, name: &str) -> Result<(), Cause> {
        allow(self.secret_names.iter().any(|allowed| allowed == name), || {
            format!(
                "the agent may not read the Secret {name}; an administrator can add it to the chart's \
                 staticPods.secretNames"
            )
        })
    }

    /// Runtimes, network plugins and the kubelet act on labels and annotations, and no admission stands
    /// between them and a static pod. No list of the harmful keys could be complete, so the administrator
    /// lists the harmless ones.
    pub fn check_options(&self, pod: &PodSettings) -> Result<(), Cause> {
        let check = |what: &str, name: &String, allowed: &[String], value: &str| {
            allow(allowed.contains(name), || {
                format!(
                    "a static pod may not have the {what} {name}; an administrator can add it to the chart's \
                     staticPods.{value}"
                )
            })
        };
        pod.labels.keys().try_for_each(|key| check("label", key, &self.label_keys, "labelKeys"))?;
        (pod.annotations.keys())
            .try_for_each(|key| check("annotation", key, &self.annotation_keys, "annotationKeys"))?;
        (pod.priority_class_name.iter()).try_for_each(|name| {
            check("priority class", name, &self.priority_class_names, "priorityClassNames")
        })
    }

    pub fn check_port(&self, pod: &PodSettings) -> Result<(), Cause> {
        let Self { port_min, port_max, .. } = self;
        allow(pod.host_ports().is_some_and(|[first, last]| first >= *port_min && last <= *port_max), || {
            format!(
                "hostPort and the port after it must lie in the administrator's range, {port_min} to {port_max}"
            )
        })
    }
}

fn allow(allowed: bool, refusal: impl FnOnce() -> String) -> Result<(), Cause> {
    if allowed { Ok(()) } else { Err(Cause::new(reason::STATIC_PODS_NOT_ALLOWED, refusal())) }
}
