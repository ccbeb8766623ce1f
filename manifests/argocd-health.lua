-- Argo CD's health check for a ModelServer. docs/install.md says where it goes.
local status = obj.status or {}
if status.observedGeneration ~= obj.metadata.generation then
  return { status = "Progressing", message = "waiting for the operator" }
end
local holds = {}
for _, condition in ipairs(status.conditions or {}) do
  holds[condition.type] = condition.status == "True"
end
local health = "Healthy"
if holds.Stalled then
  health = "Degraded"
elseif holds.Reconciling then
  health = "Progressing"
elseif holds.Degraded then
  health = "Degraded"
end
return { status = health, message = status.message }
