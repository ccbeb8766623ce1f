// Preloaded by tools/as-avx2. ONNX Runtime and LiteRT have no setting that limits their instruction set, but
// they ask CPUID. Linux can make that instruction fault, so that a signal handler answers it instead.
#define _GNU_SOURCE
#include <asm/prctl.h>
#include <cpuid.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

static const unsigned char CPUID[] = {0x0f, 0xa2};
enum { EXTENDED_FEATURES = 7 };
// AVX-512 F, DQ, IFMA, PF, ER, CD, BW and VL.
static const unsigned WIDE_IN_EBX = 1u << 16 | 1u << 17 | 1u << 21 | 7u << 26 | 3u << 30;
// AVX-512 VBMI, VBMI2, VNNI, BITALG and VPOPCNTDQ.
static const unsigned WIDE_IN_ECX = 1u << 1 | 1u << 6 | 3u << 11 | 1u << 14;
// AVX-512 4VNNIW, 4FMAPS, VP2INTERSECT and FP16, and AMX.
static const unsigned WIDE_IN_EDX = 3u << 2 | 1u << 8 | 15u << 22;

static long allow_cpuid(int is_allowed) { return syscall(SYS_arch_prctl, ARCH_SET_CPUID, is_allowed); }

static void answer(int number, siginfo_t *info, void *context) {
  greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
  if (info->si_code != SI_KERNEL || memcmp((void *)registers[REG_RIP], CPUID, sizeof CPUID) != 0) {
    // A real fault, which ends the process as it would have.
    signal(number, SIG_DFL);
    raise(number);
    return;
  }
  unsigned leaf = registers[REG_RAX], subleaf = registers[REG_RCX], eax, ebx, ecx, edx;
  allow_cpuid(1);
  __cpuid_count(leaf, subleaf, eax, ebx, ecx, edx);
  allow_cpuid(0);
  if (leaf == EXTENDED_FEATURES && subleaf == 0) {
    ebx &= ~WIDE_IN_EBX;
    ecx &= ~WIDE_IN_ECX;
    edx &= ~WIDE_IN_EDX;
  } else if (leaf == EXTENDED_FEATURES) {
    // AVX-VNNI, and everything else that the later subleaves list, is newer than AVX2.
    eax = ebx = ecx = edx = 0;
  }
  registers[REG_RAX] = eax;
  registers[REG_RBX] = ebx;
  registers[REG_RCX] = ecx;
  registers[REG_RDX] = edx;
  registers[REG_RIP] += sizeof CPUID;
}

__attribute__((constructor)) static void start(void) {
  sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = answer, .sa_flags = SA_SIGINFO}, NULL);
  if (allow_cpuid(0) != 0) {
    perror("as-avx2: this machine cannot make CPUID fault");
    _exit(1);
  }
}
