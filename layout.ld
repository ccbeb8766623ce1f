/* Linux maps a program's code 64 KiB at a time. The compiler mixes the three programs' functions, so each
   would hold much of the others' in memory. This moves them apart, by the names in their symbols. */
SECTIONS {
  .text.startup : { *(.text.startup .text.startup.*) }
  .text.unlikely : { *(.text.unlikely.*) }
  .text.operator : { *(.text.*modelet*operator* .text.*k8s_openapi*apps* .text.*schemars*) }
  .text.api : { *(.text.*k8s_openapi*Deserialize*) *(.text.*k8s_openapi*Debug*) *(.text.*k8s_openapi*) }
  .text.convert : { *(.text.*modelet*convert*) }
  .text.source : { *(.text.*modelet*source* .text.*object_store*) }
  .text.server : { *(.text.*modelet*server* .text.*tonic* .text.*axum* .text.*prost* .text.*h2..* .text._ZN2h2*) }
  .text.engine : { *(.text.*modelet*engine* .text.*modelet*tensor* .text.*tract_* .text.*ndarray*) }
} INSERT AFTER .text;
